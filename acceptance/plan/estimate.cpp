#include "acceptance/plan/estimate.hpp"

#include <fmt/format.h>

#include <numeric>

#include "acceptance/case_names.hpp"
#include "acceptance/groups.hpp"
#include "core/terminal.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace rankbench::acceptance {
namespace {

/// Rough: setting up and checking take longer than the samples of most cases.
double seconds_a_round(const RequiredCase& item, const StagedPlan& plan, bool on_gpus) {
  constexpr double kConnecting = 3;
  constexpr double kNetworkRate = 25e9;
  constexpr double kNvlinkRate = 250e9;
  constexpr double kLeastSampleBytes = 0x1p30;
  const std::string_view suite = suite_of(item.name);
  if (is_soak(item.name)) return item.seconds + (on_gpus ? kConnecting : 1);
  if (!on_gpus) return 1.5;
  if (const std::optional<CollectiveCase> collective = parse_collective_name(item.name)) {
    const double rate = item.scope == Scope::kNode || item.scope == Scope::kGpuPairs ? kNvlinkRate : kNetworkRate;
    return kConnecting + plan.trials * std::max(static_cast<double>(collective->bytes), kLeastSampleBytes) / rate;
  }
  if (suite == "decode" || suite == "prefill" || suite == "memory") return 8;
  if (is_peer_copy(item.name)) return 2;
  return suite == "matvec" || suite == "moe" ? 1 : 3;
}

constexpr double kInventorySeconds = 1;

}  // namespace

Estimate estimate(const StagedPlan& plan, const std::vector<int>& node_sizes, bool on_gpus) {
  Estimate total{.seconds = kInventorySeconds};
  double soaking = 0;
  for (const RequiredCase& item : plan.requirements.cases) {
    const int64_t rounds = count_planned_groups(item, node_sizes).rounds;
    total.rounds += rounds;
    total.seconds += static_cast<double>(rounds) * seconds_a_round(item, plan, on_gpus);
    soaking += static_cast<double>(rounds) * item.seconds;
  }
  total.least_seconds = (soaking + total.seconds) / 2;
  return total;
}

std::string render_plan(const StagedPlan& plan, const std::vector<int>& node_sizes, bool on_gpus) {
  const int ranks = std::reduce(node_sizes.begin(), node_sizes.end());
  std::vector<TableRow> rows{{"stage", "case", "on", "rounds", "groups", "time"},
                             {"inventory", "counts, versions, settings and error counters", "gpu", "1",
                              std::to_string(ranks), format_duration(kInventorySeconds)}};
  for (const RequiredCase& item : plan.requirements.cases) {
    const auto [rounds, groups] = count_planned_groups(item, node_sizes);
    const double seconds = static_cast<double>(rounds) * seconds_a_round(item, plan, on_gpus);
    rows.push_back({item.stage, item.name, name_of(item.scope), std::to_string(rounds), std::to_string(groups),
                    rounds == 0 ? "does not apply" : format_duration(seconds)});
  }
  return render_paragraph(fmt::format("The plan {} on {} and {}", plan.requirements.plan,
                                      counted(node_sizes.size(), "node"),
                                      counted(ranks, on_gpus ? "GPU" : "CPU rank"))) +
         "\n" + render_table("lllrrr", rows) +
         fmt::format("\nA rough estimate: about {}, and more if there are suspects to retest. Nothing was run.\n",
                     format_duration(estimate(plan, node_sizes, on_gpus).seconds));
}

}  // namespace rankbench::acceptance
