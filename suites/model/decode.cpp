// A whole model's time per output token and time to first token, for each arm, batch and context.
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "decode/model/source.hpp"
#include "suites/model/arm_workload.hpp"

namespace rankbench {
namespace {

// About half a minute's work, so that a prefill's samples stay within the usual deadline.
constexpr double kMostGpuPrefillFlops = 1e16;
constexpr double kMostCpuPrefillFlops = 1e12;

struct ArmCase {
  Phase phase;
  Arm arm;
  int batch;
  int context;

  static ArmCase of(const Case& item) {
    return {suite_of(item.name).name == "prefill" ? Phase::kPrefill : Phase::kDecode,
            parse_arms(item.params.text("arm")).front(), item.params.small_integer("batch"),
            item.params.small_integer("context")};
  }

  [[nodiscard]] DecodeSpec spec(const Bench& bench, int shard_index) const {
    const Model model = model_for(bench.options, bench.machine);
    const int room = phase == Phase::kDecode ? std::max(bench.options.decode.steps, kComparedSteps) : 0;
    return {model, arm, shard_of(model, arm, shard_index), batch, context, context + room, bench.options.seed};
  }

  [[nodiscard]] int64_t bytes(const Bench& bench) const {
    return bytes_needed(spec(bench, 0), phase, bench.machine.on_gpus);
  }

  [[nodiscard]] Case as_case(const Model& model, int steps, const Machine& machine) const {
    const bool decodes = phase == Phase::kDecode;
    Case item{.params = params_of(model, arm)
                            .with({{"fp8_activations", decodes ? arm.fp8_activations : arm.precision == kFp8},
                                   {"batch", batch},
                                   {"context", context}}),
              .team_size = ranks_for(arm, machine),
              .wants_ceiling = decodes,
              .in_main_job = decodes};
    if (decodes) item.params.set(param::kSteps, steps);
    return item;
  }
};

/// BF16 at the lowest degree that has the ranks and the memory.
std::optional<ArmCase> baseline_case(const Bench& bench, int context) {
  for (const int degree : valid_degrees(model_for(bench.options, bench.machine))) {
    const ArmCase candidate{Phase::kDecode, {degree, kBf16}, 1, context};
    if (degree <= bench.machine.world_size && candidate.bytes(bench) <= bench.free_bytes) return candidate;
  }
  return std::nullopt;
}

/// One team runs it, and every rank gets the result.
LogitBaseline make_baseline(Bench& bench, int context) {
  const Model original = bench.options.decode.baseline_model.value_or(model_for(bench.options, bench.machine));
  if (is_stored_quantised(original))
    return {.why_none =
                fmt::format("{} is stored quantised, so it is no BF16 baseline; name its original in --baseline-model",
                            original.name)};
  const std::optional<ArmCase> chosen = baseline_case(bench, context);
  if (!chosen) return {.why_none = "BF16 fits in memory at no TP degree that these ranks allow"};
  bench.watchdog.enter("decode, the logits' baseline", patience_to_connect(chosen->arm.degree));
  Team& team = bench.teams.of_size(chosen->arm.degree);
  const bool full = team.group().size() == chosen->arm.degree;
  const auto leader = static_cast<int>(bench.world.min(full ? team.ranks().front() : bench.machine.world_size));
  const bool takes_part = team.ranks().front() == leader;

  LogitBaseline baseline{.arm = fmt::format("TP{} BF16", chosen->arm.degree)};
  if (bench.options.decode.baseline_model) baseline.arm += " of " + original.name;
  std::optional<Failure> failure;
  if (takes_part) {
    auto decoder = std::make_shared<std::optional<Decoder>>();
    failure = team.obstacle();
    if (!failure) {
      failure = team.attempt(bench.watchdog, "running it", Team::Step::kCommunicates, [&] {
        Communicator& communicator = team.communicator();
        DecodeSpec spec = chosen->spec(bench, team.group().rank());
        spec.model = original;
        decoder->emplace(bench.device, spec).state().fill_with_synthetic_prompts();
        baseline.sample = sample_logits(**decoder, team.group(), communicator, nullptr);
      });
    }
    bench.watchdog.enter("cleaning up after the logits' baseline");
    team.wind_up(std::move(decoder));
  }
  if (const auto reason = bench.world.first(failure ? std::optional(failure->reason) : std::nullopt)) {
    return {.why_none = fmt::format("{} failed: {}", baseline.arm, *reason)};
  }
  baseline.sample = {from_bytes<float>(bench.world.broadcast(to_bytes(baseline.sample.logits), leader)),
                     from_bytes<int>(bench.world.broadcast(to_bytes(baseline.sample.tokens), leader)),
                     from_bytes<int>(bench.world.broadcast(to_bytes(baseline.sample.experts), leader))};
  return baseline;
}

void skip_if_too_long(Case& item, const ArmCase& wanted, const Bench& bench) {
  const double most = bench.machine.on_gpus ? kMostGpuPrefillFlops : kMostCpuPrefillFlops;
  const double flops = wanted.phase == Phase::kPrefill ? prefill_flops(wanted.spec(bench, 0)) : 0;
  if (flops <= most) return;
  item.skip_reason = fmt::format("this prefill is {} a rank, over the limit of {}", format_quantity(flops, "FLOP"),
                                 format_quantity(most, "FLOP"));
}

class ModelSuite final : public Suite {
 public:
  explicit ModelSuite(Phase phase) : Suite(phase == Phase::kDecode ? "decode" : "prefill"), phase_(phase) {}

  [[nodiscard]] std::vector<Case> list(const RunOptions& options, const Machine& machine) const override {
    const Model model = model_for(options, machine);
    const DecodeOptions& wanted = options.decode;
    std::vector<Case> cases;
    const bool by_default = wanted.arms.empty();
    for (const Arm& arm :
         by_default ? default_arms(machine.on_gpus, wanted.fp8_head, wanted.fp8_activations) : wanted.arms) {
      const std::string misfit = why_undivided(model, arm.degree);
      if (!misfit.empty() && !by_default) throw UsageError(misfit);
      for (const int batch : wanted.batches) {
        for (const int context : wanted.contexts) {
          if (phase_ == Phase::kPrefill && context == 0) continue;
          cases.emplace_back(ArmCase{phase_, arm, batch, context}.as_case(model, wanted.steps, machine)).skip_reason =
              misfit;
        }
      }
    }
    return cases;
  }

  void vet(std::vector<Case>& selected, const Bench& bench) const override {
    refuse_foreign_link(bench);
    std::map<std::string, int64_t> least_needed;  // by arm
    bool any_fits = false;
    for (Case& item : selected) {
      if (!item.skip_reason.empty()) continue;
      const ArmCase wanted = ArmCase::of(item);
      const int64_t needed = wanted.bytes(bench);
      int64_t& least = least_needed.try_emplace(wanted.arm.name(), needed).first->second;
      least = std::min(least, needed);
      // A prefill that lacks only its workspace must not stop the decode that goes with it.
      any_fits = any_fits ||
                 ArmCase{Phase::kDecode, wanted.arm, wanted.batch, wanted.context}.bytes(bench) <= bench.free_bytes ||
                 needed <= bench.free_bytes;
      skip_if_too_long(item, wanted, bench);
      if (needed <= bench.free_bytes) continue;
      item.params.set(param::kBytesNeeded, needed);
      item.skip_reason = fmt::format("{} needs {} a rank, and {} is free", wanted.arm.name(), format_bytes(needed),
                                     format_bytes(bench.free_bytes));
    }
    if (any_fits) return;
    if (least_needed.empty()) throw UsageError(selected.front().skip_reason);
    const std::vector<std::string> shortfalls = each_of(least_needed, [](const auto& entry) {
      return fmt::format("{} needs {}", entry.first, format_bytes(entry.second));
    });
    throw UsageError(
        fmt::format("no arm of {} fits in memory: {} a rank, and {} is free. Choose a smaller --model, --batch or "
                    "--context, or a higher TP degree in --arms",
                    selected.front().params.text("model"), join(shortfalls, ", "), format_bytes(bench.free_bytes)));
  }

  void set_up(const std::vector<Case>& selected, Bench& bench) override {
    try {
      free_bytes_before_ = bench.device.free_bytes();
    } catch (const DeviceError&) {
      free_bytes_before_ = 0;  // every case will fail on this rank, and say why
    }
    const Case* previous = nullptr;
    for (const Case& item : selected) {
      if (!item.skip_reason.empty()) continue;
      const ArmCase wanted = ArmCase::of(item);
      if (previous != nullptr && ArmCase::of(*previous).arm == wanted.arm) hands_on_weights_.insert(previous->name);
      previous = &item;
      if (wanted.phase != Phase::kDecode || item.team_size != wanted.arm.degree || baselines_.contains(wanted.context))
        continue;
      baselines_[wanted.context] = make_baseline(bench, wanted.context);
    }
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& team) const override {
    const ArmCase wanted = ArmCase::of(item);
    ArmSetting setting{wanted.spec(bench, team.group().rank()), std::exchange(kept_weights_, nullptr), link_for(bench),
                       free_bytes_before_};
    if (kept_arm_ != wanted.arm) setting.weights.reset();
    if (!setting.weights) setting.weights = std::make_shared<ShardWeights>(bench.device, setting.spec);
    if (hands_on_weights_.contains(item.name)) kept_weights_ = setting.weights;
    kept_arm_ = wanted.arm;
    if (wanted.phase == Phase::kPrefill) return prefill_workload(setting, bench, team);
    const auto baseline = baselines_.find(wanted.context);
    return decode_workload(setting, baseline != baselines_.end() ? baseline->second : LogitBaseline{}, bench, team);
  }

 private:
  Phase phase_;
  int64_t free_bytes_before_ = 0;
  std::map<int, LogitBaseline> baselines_;  // by context
  std::set<std::string> hands_on_weights_;  // cases that the next one shares its arm with
  mutable std::shared_ptr<const ShardWeights> kept_weights_;
  mutable Arm kept_arm_;
};

const SuiteRegistration kDecodeSuite("decode", [] { return std::make_unique<ModelSuite>(Phase::kDecode); });
const SuiteRegistration kPrefillSuite("prefill", [] { return std::make_unique<ModelSuite>(Phase::kPrefill); });

}  // namespace

}  // namespace rankbench
