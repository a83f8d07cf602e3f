#include "decode/engine/quality.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/errors.hpp"
#include "core/json.hpp"
#include "core/terminal.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "decode/engine/footprint.hpp"
#include "decode/model/source.hpp"
#include "kernels/linear/linear.hpp"
#include "launcher/measurement.hpp"
#include "launcher/prompts.hpp"
#include "launcher/run_options.hpp"

namespace rankbench {
namespace {

constexpr const char* kUsualQualityArms = "tp1:fp8,tp1:fp8+w8a8";
constexpr int kUsualBatch = 32;
constexpr int kStepsAPhase = 32;  // so that --timeout does not depend on a sequence's length

struct QualityRequest {
  Model model;
  Model baseline;
  std::vector<std::vector<int32_t>> sequences;  // the longest first, so that a batch's are alike
  int batch = 1;

  /// The baseline's first, at the degree of these arms.
  [[nodiscard]] std::vector<DecodeSpec> specs(const std::vector<Arm>& arms, int shard, size_t first_sequence) const {
    const auto count = static_cast<int>(std::min<size_t>(batch, sequences.size() - first_sequence));
    const auto spec_of = [&](const Model& weights, const Arm& arm) {
      return DecodeSpec{weights, arm, shard_of(weights, arm, shard),
                        count,   0,   static_cast<int>(sequences[first_sequence].size())};
    };
    std::vector<DecodeSpec> all{spec_of(baseline, {arms.front().degree, kBf16})};
    for (const Arm& arm : arms) all.push_back(spec_of(model, arm));
    return all;
  }

  /// The user may knowingly compare with the weights as they are stored.
  [[nodiscard]] std::string baseline_name() const { return is_stored_quantised(baseline) ? "stored weights" : "BF16"; }
};

QualityRequest read_quality_request(const Job& job, const DecodeOptions& options) {
  std::vector<Prompt> prompts = read_prompts(job, options.model);
  QualityRequest request{options.model.value(), options.baseline_model.value_or(options.model.value())};
  if (!options.baseline_model && is_stored_quantised(request.model)) {
    throw UsageError(fmt::format(
        "{} is stored quantised, so it is no BF16 baseline. Name its original in --baseline-model, or name it again "
        "there to see only what the arms add",
        request.model.name));
  }
  for (Prompt& prompt : prompts) {
    if (prompt.tokens.size() < 2)
      throw UsageError(fmt::format("prompt {} has one token, and so none to predict", prompt.number));
    request.sequences.push_back(std::move(prompt.tokens));
  }
  std::ranges::stable_sort(request.sequences, std::greater(), &std::vector<int32_t>::size);
  request.batch = job.flags.integer("batch", 1, kMostBatch).value_or(kUsualBatch);
  return request;
}

/// Neighbours of one degree share a run of the baseline, as far as memory allows.
std::vector<std::vector<Arm>> pack_arms(const QualityRequest& request, const std::vector<Arm>& arms,
                                        const Bench& bench) {
  const auto bytes_of = [&](const std::vector<Arm>& together) {
    int64_t bytes = 0;
    for (const DecodeSpec& spec : request.specs(together, 0, 0))
      bytes += bytes_needed(spec, Phase::kDecode, bench.machine.on_gpus);
    return bytes;
  };
  std::vector<std::vector<Arm>> packs;
  for (const Arm& arm : arms) {
    require_ranks(arm, bench.world);
    if (const int64_t needed = bytes_of({arm}); needed > bench.free_bytes) {
      throw UsageError(fmt::format(
          "{} and its baseline need {} a rank together, and {} is free. Choose a lower --batch, or a higher TP degree "
          "in --arms, which holds the same model",
          arm.name(), format_bytes(needed), format_bytes(bench.free_bytes)));
    }
    std::vector<Arm> more =
        packs.empty() || packs.back().front().degree != arm.degree ? std::vector<Arm>() : packs.back();
    more.push_back(arm);
    if (more.size() > 1 && bytes_of(more) <= bench.free_bytes) {
      packs.back() = more;
    } else {
      packs.push_back({arm});
    }
  }
  return packs;
}

/// The scores of some arms, by the first whole team. Every rank must call, and the others keep step.
class Scoring {
 public:
  Scoring(const QualityRequest& request, std::vector<Arm> arms, Bench& bench)
      : scores(arms.size() + 1),
        request_(request),
        arms_(std::move(arms)),
        names_(join(each_of(arms_, &Arm::name), ",")),
        bench_(bench),
        team_(bench.teams.of_size(arms_.front().degree)) {
    // Ranks that are left over on a node form no whole team.
    const bool is_whole = team_.group().size() == arms_.front().degree;
    leader_ = static_cast<int>(bench.world.min(is_whole ? team_.ranks().front() : bench.world.size()));
  }

  Outcome run() {
    Outcome outcome = Outcome::kPass;
    for (size_t first = 0; outcome == Outcome::kPass && first < request_.sequences.size(); first += request_.batch) {
      if (bench_.world.rank() == 0) tell(fmt::format("[{}/{}] {}", first + 1, request_.sequences.size(), names_));
      auto batch = std::make_shared<std::optional<TeacherForcing>>();
      outcome = run_batch(first, *batch);
      bench_.watchdog.enter(names_ + ", cleaning up");
      if (takes_part()) team_.wind_up(std::move(batch));
    }
    for (std::vector<SequenceScore>& own : scores)
      own = from_bytes<SequenceScore>(bench_.world.broadcast(to_bytes(own), leader_));
    return outcome;
  }

  std::vector<std::vector<SequenceScore>> scores;  // the baseline's first

 private:
  [[nodiscard]] bool takes_part() const { return team_.ranks().front() == leader_; }

  /// `step` returns what is wrong, if anything.
  Outcome phase(const std::string& doing, Team::Step kind, const std::function<std::string()>& step) {
    bench_.watchdog.enter(fmt::format("{}, {}", names_, doing));
    std::optional<Failure> failure = takes_part() ? team_.obstacle() : std::nullopt;
    std::string wrong;
    if (takes_part() && !failure) failure = team_.attempt(bench_.watchdog, doing, kind, [&] { wrong = step(); });
    if (takes_part() && !failure)
      failure = team_.share(wrong.empty() ? std::nullopt : std::optional(Failure{Status::kWrong, wrong}));
    const auto reason = bench_.world.first(failure ? std::optional(failure->reason) : std::nullopt);
    if (!reason) return Outcome::kPass;
    if (bench_.world.rank() == 0) tell(fmt::format("{} gave no scores: {}", names_, *reason));
    return bench_.world.any(failure && failure->status == Status::kWrong) ? Outcome::kFail : Outcome::kIncomplete;
  }

  /// The last step of the first batch is checked, since it has the longest cache behind it.
  Outcome run_batch(size_t first, std::optional<TeacherForcing>& batch) {
    Outcome outcome = phase("loading the weights", Team::Step::kLocal, [&] {
      const std::vector<DecodeSpec> specs = request_.specs(arms_, team_.group().rank(), first);
      for (size_t arm = weights_.size(); arm < specs.size(); ++arm)
        weights_.push_back(std::make_shared<ShardWeights>(bench_.device, specs[arm]));
      const auto start = request_.sequences.begin() + static_cast<ptrdiff_t>(first);
      batch.emplace(bench_.device, specs, weights_, std::vector(start, start + specs.front().batch));
      return "";
    });
    const int steps = static_cast<int>(request_.sequences[first].size()) - 1;
    for (int from = 0; outcome == Outcome::kPass && from < steps; from += kStepsAPhase) {
      outcome = phase(fmt::format("position {}", from), Team::Step::kCommunicates, [&]() -> std::string {
        for (int position = from; position < std::min(from + kStepsAPhase, steps); ++position) {
          const auto check =
              batch->step(position, first == 0 && position == steps - 1, team_.group(), team_.communicator());
          if (check && !check->passed()) return check->worst;
        }
        const auto is_finite = [](const std::vector<SequenceScore>& arm) {
          return std::ranges::all_of(
              arm, [](const SequenceScore& sums) { return std::isfinite(sums.divergence + sums.log_loss); });
        };
        return std::ranges::all_of(batch->scores(), is_finite) ? "" : "a logit is not finite";
      });
    }
    for (size_t arm = 0; batch && arm < scores.size(); ++arm)
      std::ranges::copy(batch->scores()[arm], std::back_inserter(scores[arm]));
    return outcome;
  }

  const QualityRequest& request_;
  std::vector<Arm> arms_;
  std::string names_;
  Bench& bench_;
  Team& team_;
  int leader_ = 0;
  std::vector<std::shared_ptr<const ShardWeights>> weights_;
};

struct QualityReport {
  Quality baseline;
  std::vector<std::pair<std::string, Quality>> arms;
};

size_t count_predicted(const QualityRequest& request) {
  size_t tokens = 0;
  for (const std::vector<int32_t>& sequence : request.sequences) tokens += sequence.size() - 1;
  return tokens;
}

std::string quality_as_json(const QualityRequest& request, const QualityReport& report, const std::string& device) {
  const auto with = [](json::Object object, std::initializer_list<std::pair<std::string, Estimate95>> figures) {
    for (const auto& [key, figure] : figures) {
      object.emplace_back(key, figure.value);
      object.emplace_back(
          key + "_interval",
          figure.interval ? std::optional(std::vector{figure.interval->first, figure.interval->second}) : std::nullopt);
    }
    return object;
  };
  const std::vector<json::Object> arms = each_of(report.arms, [&](const auto& entry) {
    const Quality& quality = entry.second;
    return with({{"arm", entry.first}}, {{"kl", quality.divergence},
                                         {"top1_agreement", quality.agreement},
                                         {"perplexity", quality.perplexity},
                                         {"perplexity_ratio", quality.perplexity_ratio}});
  });
  const json::Object baseline = with({{"model", request.baseline.name}, {"weights", request.baseline_name()}},
                                     {{"perplexity", report.baseline.perplexity}});
  return json::indented(json::dump(json::Object{{"model", request.model.name},
                                                {"device", device},
                                                {"sequences", request.sequences.size()},
                                                {"tokens", count_predicted(request)},
                                                {"baseline", baseline},
                                                {"arms", arms}})) +
         "\n";
}

std::string quality_as_text(const QualityRequest& request, const QualityReport& report, const std::string& device) {
  const auto cell = [](const Estimate95& figure, std::string (*spell)(double)) {
    return spell(figure.value) +
           (figure.interval ? fmt::format(" ({} to {})", spell(figure.interval->first), spell(figure.interval->second))
                            : "");
  };
  const auto small = [](double value) { return fmt::format("{:.3g}", value); };
  const auto plain = [](double value) { return fmt::format("{:.2f}", value); };
  const auto share = [](double value) { return fmt::format("{:.1f}%", 100 * value); };
  const auto change = [](double value) { return fmt::format("{:+.1f}%", 100 * (value - 1)); };
  std::vector<TableRow> rows{{"Arm", "KL, nats a token", "Same top token", "Perplexity", "Its change"},
                             {request.baseline_name(), "", "", cell(report.baseline.perplexity, plain), ""}};
  for (const auto& [arm, quality] : report.arms)
    rows.push_back({arm, cell(quality.divergence, small), cell(quality.agreement, share),
                    cell(quality.perplexity, plain), cell(quality.perplexity_ratio, change)});
  return render_paragraph(fmt::format("{} against the {} of {}, on {} of {}, on {}", request.model.name,
                                      request.baseline_name(), request.baseline.name,
                                      counted(count_predicted(request), "token"),
                                      counted(request.sequences.size(), "sequence"), device)) +
         "\n" + render_table("lrrrr", rows) + "\n" +
         render_paragraph(request.sequences.size() > 1 ? "In brackets are 95% intervals over the sequences. The change "
                                                         "is paired, so it is far surer than either perplexity."
                                                       : "One sequence gives no intervals.");
}

int measure_quality(const Job& job) {
  RunOptions options = read_run_options(job);
  const std::vector<Arm> arms = job.flags.has("arms") ? options.decode.arms : parse_arms(kUsualQualityArms);
  QualityRequest request;
  job.world.agree([&] { request = read_quality_request(job, options.decode); });
  Measurement measurement(job, std::move(options));
  Bench& bench = measurement.bench();
  std::vector<std::vector<Arm>> packs;
  job.world.agree([&] { packs = pack_arms(request, arms, bench); });

  QualityReport report;
  Outcome worst = Outcome::kPass;
  for (const std::vector<Arm>& pack : packs) {
    bench.watchdog.enter("forming groups");
    Scoring scoring(request, pack, bench);
    const Outcome outcome = scoring.run();
    if (outcome != Outcome::kPass && worst != Outcome::kFail) worst = outcome;
    if (outcome != Outcome::kPass) continue;
    const std::vector<SequenceScore>& baseline = scoring.scores.front();
    if (report.arms.empty()) report.baseline = quality_of(baseline, baseline);
    for (size_t arm = 0; arm < pack.size(); ++arm)
      report.arms.emplace_back(pack[arm].name(), quality_of(scoring.scores[arm + 1], baseline));
  }
  if (job.world.rank() == 0 && !report.arms.empty())
    print_result(
        (job.flags.has("json") ? quality_as_json : quality_as_text)(request, report, bench.device.info().name));
  return exit_code_of(worst);
}

}  // namespace

Command quality_command() {
  std::vector<FlagSpec> flags{
      {"model", "DIR", "a checkpoint: the folder of its config.json and safetensors files"},
      {"prompts", "FILE", "JSON Lines of token ids, as for generate; `tools/eval_answers.py --text` makes them"},
      {"arms", "LIST", fmt::format("the ways to serve it, each tpN:bf16|fp8|mxfp4 (default {})", kUsualQualityArms)},
      baseline_model_flag(),
      {"batch", "N", fmt::format("sequences decoded together, 1 to {} (default {})", kMostBatch, kUsualBatch)},
      {"json", "", "print the figures as JSON"}};
  std::ranges::move(job_flags(), std::back_inserter(flags));
  return {"quality",
          {},
          "What each arm costs a checkpoint on your text: KL divergence from BF16, agreement, perplexity",
          flags,
          as_job<measure_quality>};
}

}  // namespace rankbench
