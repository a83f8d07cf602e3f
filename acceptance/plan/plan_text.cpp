#include <fmt/format.h>

#include "acceptance/case_names.hpp"
#include "acceptance/groups.hpp"
#include "acceptance/plan/plan.hpp"
#include "core/text.hpp"
#include "results/text_table.hpp"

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

std::string format_time(double seconds) {
  return seconds < 180 ? fmt::format("{:.0f} s", seconds) : fmt::format("{:.0f} min", seconds / 60);
}

}  // namespace

std::string render_plan(const StagedPlan& plan, const Fleet& fleet, bool on_gpus) {
  std::vector<TableRow> rows{
      {"stage", "case", "on", "rounds", "groups", "time"},
      {"inventory", "counts, versions, settings and error counters", "gpu", "1", std::to_string(fleet.size()), "1 s"}};
  double total = 1;
  for (const RequiredCase& item : plan.requirements.cases) {
    const std::vector<Groups> rounds = planned_groups(item, fleet);
    size_t groups = 0;
    for (const Groups& round : rounds) groups += round.size();
    const double seconds = static_cast<double>(rounds.size()) * seconds_a_round(item, plan, on_gpus);
    total += seconds;
    rows.push_back({item.stage, item.name, name_of(item.scope), std::to_string(rounds.size()), std::to_string(groups),
                    rounds.empty() ? "does not apply" : format_time(seconds)});
  }
  return render_paragraph(fmt::format("The plan {} on {} and {}", plan.requirements.plan,
                                      counted(fleet.nodes().size(), "node"),
                                      counted(fleet.size(), on_gpus ? "GPU" : "CPU rank"))) +
         "\n" + render_table("lllrrr", rows) +
         fmt::format("\nA rough estimate: about {}, and more if there are suspects to retest. Nothing was run.\n",
                     format_time(total));
}

}  // namespace rankbench::acceptance
