// Time per output token of a whole model, one case for each arm.
#include <fmt/format.h>

#include <algorithm>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "suites/decode_workload.hpp"

namespace rankbench {
namespace {

const Model& model_for(const RunOptions& options, const Machine& machine) {
  return options.decode.model ? *options.decode.model : find_model(machine.on_gpus ? "gpt-oss-20b" : "tiny-moe");
}

Arm arm_of(const Case& item) { return parse_arms(item.params.text("arm")).front(); }

DecodeSpec spec_for(const Bench& bench, Arm arm, int shard_index) {
  const Model& model = model_for(bench.options, bench.machine);
  const DecodeOptions& options = bench.options.decode;
  return {model,
          arm.precision,
          shard_of(model, arm.degree, shard_index),
          options.context,
          options.context + std::max(options.steps, kComparedSteps),
          bench.options.seed};
}

int64_t bytes_needed(const Bench& bench, Arm arm) {
  return Decoder::bytes_needed(bench.device, spec_for(bench, arm, 0));
}

const LinkProfile* link_for(const Bench& bench) {
  const std::string& name = bench.options.decode.link;
  if (name == "auto") return link_of_gpu(bench.device.info().name);
  return name == "none" ? nullptr : &find_link(name);
}

/// BF16 at the lowest degree that has the ranks and the memory.
std::optional<Arm> baseline_arm(const Bench& bench) {
  for (const int degree : valid_degrees(model_for(bench.options, bench.machine))) {
    const Arm arm{degree, kBf16};
    if (degree <= bench.machine.world_size && bytes_needed(bench, arm) <= bench.free_bytes) return arm;
  }
  return std::nullopt;
}

/// One team runs it, and every rank gets the result.
LogitBaseline make_baseline(Bench& bench) {
  const std::optional<Arm> arm = baseline_arm(bench);
  if (!arm) return {.why_none = "BF16 fits in memory at no TP degree that these ranks allow"};
  Team& team = bench.teams.of_size(arm->degree);
  const bool full = team.group().size() == arm->degree;
  const auto leader = static_cast<int>(bench.world.min(full ? team.ranks().front() : bench.machine.world_size));
  const bool takes_part = team.ranks().front() == leader;

  LogitBaseline baseline{.arm = upper_case(arm->name(' '))};
  try {
    std::optional<Decoder> decoder;
    bench.world.agree([&] {
      if (takes_part) team.communicator();
      if (takes_part) decoder.emplace(bench.device, spec_for(bench, *arm, team.group().rank()));
    });
    bench.world.agree([&] {
      if (decoder) baseline.sample = sample_logits(*decoder, team.group(), team.communicator(), nullptr);
    });
  } catch (const AgreedFailure& failure) {
    return {.why_none = fmt::format("{} failed: {}", baseline.arm, failure.what())};
  }
  baseline.sample = {from_bytes<float>(bench.world.broadcast(to_bytes(baseline.sample.logits), leader)),
                     from_bytes<int>(bench.world.broadcast(to_bytes(baseline.sample.experts), leader))};
  return baseline;
}

Case decode_case(const Model& model, Arm arm, const DecodeOptions& options, const Machine& machine) {
  // Fewer steps are some of the default's samples; more reach contexts that it does not.
  const std::string suffix = options.steps > kDefaultSteps ? fmt::format("/s{}", options.steps) : "";
  return {.name = fmt::format("decode/{}/{}/b1-c{}{}", model.name, arm.name('-'), options.context, suffix),
          .params = {{{"model", model.name},
                      {"arm", arm.name()},
                      {"tp", arm.degree},
                      {"precision", arm.precision.name()},
                      {"batch", 1},
                      {"context", options.context},
                      {"steps", options.steps},
                      {"weights", "synthetic"}}},
          .team_size = arm.degree <= machine.world_size ? arm.degree : 1};
}

class DecodeSuite final : public Suite {
 public:
  [[nodiscard]] std::string name() const override { return "decode"; }
  [[nodiscard]] std::string description() const override {
    return "time per output token: decode/MODEL/ARM/bBATCH-cCONTEXT";
  }

  [[nodiscard]] std::vector<Case> cases(const RunOptions& options, const Machine& machine) const override {
    const Model& model = model_for(options, machine);
    std::vector<Case> cases;
    for (const Arm arm : options.decode.arms) {
      shard_of(model, arm.degree, 0);  // refuses a degree that does not divide the model
      cases.push_back(decode_case(model, arm, options.decode, machine));
    }
    return cases;
  }

  void vet(std::vector<Case>& selected, const Bench& bench) const override {
    std::vector<std::string> shortfalls;
    for (Case& item : selected) {
      const int64_t needed = bytes_needed(bench, arm_of(item));
      if (needed <= bench.free_bytes) continue;
      shortfalls.push_back(fmt::format("{} needs {}", arm_of(item).name(), format_bytes(needed)));
      item.skip_reason = fmt::format("{} a rank, and {} is free", shortfalls.back(), format_bytes(bench.free_bytes));
    }
    if (shortfalls.size() < selected.size()) return;
    throw UsageError(
        fmt::format("no arm of {} fits in memory: {} a rank, and {} is free. Choose a smaller --model or "
                    "--context, or a higher TP degree in --arms",
                    selected.front().params.text("model"), join(shortfalls, ", "), format_bytes(bench.free_bytes)));
  }

  void set_up(const std::vector<Case>& selected, Bench& bench) override {
    const auto is_measured = [](const Case& item) {
      return item.skip_reason.empty() && item.team_size == arm_of(item).degree;
    };
    if (std::any_of(selected.begin(), selected.end(), is_measured)) baseline_ = make_baseline(bench);
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& team) const override {
    return std::make_unique<DecodeWorkload>(spec_for(bench, arm_of(item), team.group().rank()), bench, team, baseline_,
                                            link_for(bench));
  }

 private:
  LogitBaseline baseline_;
};

}  // namespace

std::unique_ptr<Suite> decode_suite() { return std::make_unique<DecodeSuite>(); }

}  // namespace rankbench
