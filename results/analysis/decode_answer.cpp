#include "results/analysis/decode_answer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/lists.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "results/analysis/run_summary.hpp"
#include "results/schema/cases.hpp"

namespace rankbench {
namespace {

constexpr double kStandardErrors = 3;
constexpr double kLeastTellingShare = 0.05;
constexpr size_t kSamplesForAnError = 8;  // with fewer, their whole range stands for it

double noise_of(const CaseRecords& records) {
  std::vector<double> errors;
  for (const Record* record : records) {
    if (!record->seconds) continue;
    const Summary& seconds = *record->seconds;
    const double range = (seconds.max - seconds.min) / seconds.median;
    if (record->samples.size() >= kSamplesForAnError) {
      errors.push_back(error_of_median(record->samples, seconds.median));
    } else if (record->samples.size() > 1 || range > 0) {
      errors.push_back(range);
    }
  }
  return errors.empty() ? INFINITY : kStandardErrors * median(errors);
}

ArmSummary summarize_arm(const CaseRecords& records) {
  const Params& params = records.front()->params;
  ArmSummary arm{.label = label_of(params.text("arm")),
                 .arm = params.text("arm"),
                 .gpus = std::max(1, params.small_integer("tp")),
                 .basis = records.front()->basis};
  std::copy_if(records.begin(), records.end(), std::back_inserter(arm.records),
               [](const Record* record) { return record->status == Status::kOk; });
  const auto spans_nodes = [](const Record* record) { return record->params[param::kNodes] > 1; };
  if (!std::all_of(arm.records.begin(), arm.records.end(), spans_nodes)) std::erase_if(arm.records, spans_nodes);
  arm.p50 = median_seconds(arm.records, &Summary::median);
  arm.p90 = median_seconds(arm.records, &Summary::p90);
  arm.p99 = median_seconds(arm.records, &Summary::p99);
  arm.noise = noise_of(arm.records);
  if (arm.records.empty()) {
    const Status status = records.front()->status;
    arm.why_untimed = status == Status::kWrong ? "gave a wrong result"
                                               : (status == Status::kError ? "ended in an error" : "was skipped");
    if (status == Status::kSkipped && !records.front()->reason.empty())
      arm.why_untimed += ": " + records.front()->reason;
    if (const int64_t needed = params[param::kBytesNeeded]; needed > 0) {
      arm.why_untimed = fmt::format("does not fit in memory: it needs {} a rank", format_bytes(needed));
    }
  } else if (!arm.p50) {
    arm.why_untimed = arm.basis == Basis::kShared ? "was checked on a shared GPU, without times" : "has no known link";
    if (!params[param::kLinkLacksSizes].empty()) arm.why_untimed = "needs all-reduce times that the link lacks";
  }
  return arm;
}

constexpr std::string_view kNccl = "+nccl";

/// "fp8+w8a8", whichever the all-reduce.
std::string recipe_of(const ArmSummary& arm) {
  std::string recipe = arm.arm.substr(arm.arm.find(':') + 1);
  if (recipe.ends_with(kNccl)) recipe.resize(recipe.size() - kNccl.size());
  return recipe;
}

bool sum_alike(const ArmSummary& first, const ArmSummary& second) {
  return first.gpus == 1 || first.arm.ends_with(kNccl) == second.arm.ends_with(kNccl);
}

/// A timed arm, with what it spends on a token: seconds, or GPU-seconds.
struct Entry {
  const ArmSummary* arm;
  double cost;
};

/// The leader, and the best arm that it is not clear of, or else the runner-up.
struct Standing {
  std::vector<Entry> ranking;
  Entry rival;
  std::string doubt;  // empty if the leader is clear of all

  [[nodiscard]] const Entry& leader() const { return ranking.front(); }
  [[nodiscard]] std::string gap() const { return format_percent(rival.cost / leader().cost - 1); }
};

Basis basis_of(const ArmSummary& first, const ArmSummary& second) {
  return first.basis != Basis::kMeasured ? first.basis : second.basis;
}

std::string doubt_between(const Entry& leader, const Entry& other) {
  const double gap = other.cost / leader.cost - 1;
  const double noise = std::hypot(leader.arm->noise, other.arm->noise);
  if (std::isinf(noise)) return "one sample shows nothing of the noise";
  if (basis_of(*leader.arm, *other.arm) == Basis::kProjected && gap < kSmallestProjectedGap)
    return fmt::format("a projection cannot settle a gap under {}", format_percent(kSmallestProjectedGap));
  return gap > noise ? "" : "that is within the samples' noise";
}

/// Of two or more entries.
Standing hold(std::vector<Entry> entries, Contest& contest) {
  std::ranges::stable_sort(entries, {}, &Entry::cost);
  Standing standing{entries, entries[1]};
  for (size_t i = 1; i < entries.size() && standing.doubt.empty(); ++i) {
    standing.doubt = doubt_between(entries.front(), entries[i]);
    if (!standing.doubt.empty()) standing.rival = entries[i];
  }
  if (standing.doubt.empty()) contest.winner = entries.front().arm->arm;
  contest.gap = entries[1].cost / entries.front().cost - 1;
  contest.basis = basis_of(*entries.front().arm, *standing.rival.arm);
  return standing;
}

std::string marked(const ArmSummary& arm, const std::string& figure) {
  return (arm.basis == Basis::kProjected ? "a projected " : "") + figure;
}

/// One question's words, as in "For one user", "is the fastest", "takes", "a token".
struct Wording {
  std::string question;
  std::string victory;
  std::string verb;
  std::string unit;
  std::function<std::string(double cost)> figure;
};

std::string describe(const Standing& standing, const Wording& words) {
  const auto figure = [&](const Entry& entry) { return marked(*entry.arm, words.figure(entry.cost)); };
  const Entry& leader = standing.leader();
  const std::string against = fmt::format("{} {}, against {} for {}", figure(leader), words.unit,
                                          figure(standing.rival), standing.rival.arm->label);
  std::string text = standing.doubt.empty()
                         ? fmt::format("{}, {} {} by {}: {}.", words.question, leader.arm->label, words.victory,
                                       standing.gap(), against)
                         : fmt::format("{}, it is too close to call: {} {} {}, and {}.", words.question,
                                       leader.arm->label, words.verb, against, standing.doubt);
  // Where those two have as many GPUs, users still want to know how far behind any other number is.
  const auto differs = [&](const Entry& entry) { return entry.arm->gpus != leader.arm->gpus; };
  if (const auto other = std::ranges::find_if(standing.ranking, differs);
      other != standing.ranking.end() && !differs(standing.rival))
    text += fmt::format(" {} {} {}.", other->arm->label, words.verb, figure(*other));
  return text;
}

/// The all-reduce time at which the arm on several GPUs takes as long as the arm on one.
std::string break_even(const ArmSummary& single, const ArmSummary& parallel, DecodeAnswer& answer) {
  const std::optional<double> compute = parallel.metric(metric::kComputeSeconds);
  const double collectives = parallel.metric(metric::kCollectivesPerToken).value_or(0);
  if (!single.p50 || !compute || collectives <= 0) return "";
  const double seconds = answer.break_even_seconds.emplace((*single.p50 - *compute) / collectives);
  answer.single_arm = &single - answer.arms.data();
  answer.parallel_arm = &parallel - answer.arms.data();
  if (seconds <= 0) {
    return fmt::format(" No all-reduce latency lets {} be the faster: it takes {} with no communication at all.",
                       parallel.label, format_seconds(*compute));
  }
  std::string sentence = fmt::format(" {} beats {} only if an all-reduce adds under {}", parallel.label, single.label,
                                     format_seconds(seconds));
  if (parallel.p50) {
    const double added = (*parallel.p50 - *compute) / collectives;
    sentence += added > 0 ? "; here one adds " + marked(parallel, format_seconds(added))
                          : "; here it adds too little to measure";
  }
  return sentence + ".";
}

std::string cost_of_recurrence(const ArmSummary& arm) {
  const double share = arm.metric(metric::kRecurrentShare).value_or(0);
  if (share < kLeastTellingShare) return "";
  return fmt::format(
      " The recurrent state is {} of the bytes that {} moves in a step: TP2 halves that, and FP8 does not.",
      format_percent(share), arm.label);
}

bool is_faster(const ArmSummary* first, const ArmSummary* second) {
  const auto order = [](const ArmSummary* arm) {
    return std::tuple(arm->p50.value_or(INFINITY), arm->metric(metric::kComputeSeconds).value_or(INFINITY),
                      arm->records.empty());
  };
  return order(first) < order(second);
}

/// Fills in the contests, the break-even latency and the sentence, from the arms.
void decide(DecodeAnswer& answer, const Run& run) {
  std::vector<const ArmSummary*> ranking = each_of(answer.arms, [](const ArmSummary& arm) { return &arm; });
  std::ranges::stable_sort(ranking, is_faster);
  const ArmSummary& best = *ranking.front();
  answer.for_one_user.basis = answer.per_gpu.basis = best.basis;
  if (ranking.size() == 1) {
    answer.sentence = fmt::format("Nothing to compare: {} is the only arm.", best.label);
    return;
  }

  // The best on one GPU and the best on several. One that ran and has no time might be the winner.
  const auto other_kind =
      std::ranges::find_if(ranking, [&](const ArmSummary* arm) { return (arm->gpus > 1) != (best.gpus > 1); });
  const ArmSummary* other = other_kind != ranking.end() && !(*other_kind)->records.empty() ? *other_kind : nullptr;
  std::string flip;
  if (other != nullptr) flip = best.gpus == 1 ? break_even(best, *other, answer) : break_even(*other, best, answer);
  if (other != nullptr) flip += cost_of_recurrence(best.gpus == 1 ? best : *other);
  for (const ArmSummary* needed : {&best, other, ranking[1]}) {
    if (needed == nullptr || needed->p50) continue;
    answer.for_one_user.basis = answer.per_gpu.basis = basis_of(best, *needed);
    answer.sentence = fmt::format("No winner: {} {}.{}", needed->label, needed->why_untimed, flip);
    return;
  }
  if (!run.info.complete) {
    answer.sentence = "No winner: the run stopped before its end, so it may lack arms." + flip;
    return;
  }

  std::vector<Entry> by_time;
  std::vector<Entry> by_gpu_time;
  for (const ArmSummary* arm : ranking) {
    if (!arm->p50) continue;
    by_time.push_back({arm, *arm->p50});
    by_gpu_time.push_back({arm, *arm->p50 * arm->gpus});
  }
  const std::string device = ran_on_gpus(run) ? "GPU" : "rank";
  const auto tokens = [batch = static_cast<double>(std::max<int64_t>(answer.batch, 1))](double cost) {
    return fmt::format("{:.{}f}", batch / cost, batch / cost < 100 ? 1 : 0);
  };
  answer.sentence =
      describe(hold(by_time, answer.for_one_user),
               {"For one user", "is the fastest", "takes", "a token", format_seconds}) +
      flip + " " +
      describe(hold(by_gpu_time, answer.per_gpu), {"For each " + device, "serves the most", "serves",
                                                   "tokens a second a " + device + " leaving out prefill", tokens});
}

}  // namespace

std::string label_of(const std::string& arm) {
  std::vector<std::string> words = split(upper_case(arm), '+');
  if (words.front().ends_with(":FP8") && std::ranges::count(words, "W8A8") == 0) words.front() += " W8A16";
  std::ranges::replace(words.front(), ':', ' ');
  return join(words, " ");
}

std::vector<DecodeAnswer> answer_decode(const Run& run) {
  using Prompts = std::tuple<std::string, int64_t, int64_t>;
  std::vector<DecodeAnswer> answers;
  std::map<std::pair<Prompts, std::optional<int64_t>>, size_t> places;
  std::map<std::pair<Prompts, std::string>, std::optional<double>> first_tokens;
  for (const CaseRecords& records : group_by_case(run.results)) {
    const Params& params = records.front()->params;
    const std::string& suite = records.front()->suite;
    if (suite != "decode" && suite != "prefill") continue;
    const auto& [model, batch, context] =
        Prompts{params.text("model"), params.integer("batch"), params.integer("context")};
    const ArmSummary arm = summarize_arm(records);
    if (suite == "prefill") {
      first_tokens[{{model, batch, context}, arm.arm}] = arm.p50;
      continue;
    }
    const auto steps = params[param::kSteps] > kDefaultSteps ? std::optional(params[param::kSteps]) : std::nullopt;
    const auto [place, is_new] = places.try_emplace({{model, batch, context}, steps}, answers.size());
    if (is_new) answers.push_back({model, batch, context, steps});
    answers[place->second].arms.push_back(arm);
  }
  for (DecodeAnswer& answer : answers) {
    for (ArmSummary& arm : answer.arms)
      arm.first_token = first_tokens[{{answer.model, answer.batch, answer.context}, arm.arm}];
    answer.gains = gains_among(answer.arms);
    decide(answer, run);
  }
  return answers;
}

std::vector<Gain> gains_among(const std::vector<ArmSummary>& arms) {
  std::vector<Gain> gains;
  for (const Gain::Cause cause : {Gain::Cause::kPrecision, Gain::Cause::kGpus}) {
    for (const ArmSummary& to : arms) {
      const ArmSummary* from = nullptr;
      for (const ArmSummary& other : arms) {
        const bool is_plain_bf16 = other.gpus == to.gpus && recipe_of(other) == "bf16" && &other != &to;
        const bool has_fewer = recipe_of(other) == recipe_of(to) && other.gpus < (from != nullptr ? from : &to)->gpus;
        if (other.p50 && sum_alike(other, to) && (cause == Gain::Cause::kPrecision ? is_plain_bf16 : has_fewer))
          from = &other;
      }
      if (from == nullptr || !from->p50 || !to.p50) continue;
      gains.push_back(
          {cause, from->arm, to.arm, *from->p50 / *to.p50, to.basis != Basis::kMeasured ? to.basis : from->basis});
    }
  }
  return gains;
}

}  // namespace rankbench
