#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "acceptance/findings.hpp"
#include "core/text.hpp"
#include "results/differences.hpp"

namespace rankbench::acceptance {
namespace {

constexpr std::array<std::string_view, 4> kFailingCounters{"ecc_uncorrected", "remap_pending", "remap_failed",
                                                           "other_processes"};

size_t count_devices(const Ranks& node, const Fleet& fleet) {
  std::set<std::string> devices;
  for (const int rank : node) {
    const std::string& uuid = fleet[rank].device.uuid;
    devices.insert(uuid.empty() ? std::to_string(rank) : uuid);
  }
  return devices.size();
}

void add_counts(const Requirements& plan, const Fleet& fleet, Verdict& verdict) {
  const auto nodes = static_cast<int>(fleet.nodes().size());
  if (plan.nodes > 0 && plan.nodes != nodes) {
    Finding finding = finding_on(Culprit::kFleet, joined(fleet.nodes()), fleet);
    finding.name = "nodes";
    finding.rule = "count";
    finding.measured = nodes;
    finding.expected = plan.nodes;
    finding.detail = "the job is not the size that --expect-nodes gives";
    finding.reproduce = fmt::format("{} --expect-nodes {}", quick_plan_command_for(finding.ranks, fleet), plan.nodes);
    verdict.findings.push_back(finding);
  }
  std::map<size_t, int, std::greater<>> nodes_by_count;
  for (const Ranks& node : fleet.nodes()) ++nodes_by_count[count_devices(node, fleet)];
  if (nodes_by_count.empty()) return;
  const size_t usual =
      std::ranges::max_element(nodes_by_count, {}, [](const auto& entry) { return entry.second; })->first;
  const size_t expected = plan.gpus_per_node > 0 ? plan.gpus_per_node : usual;
  for (const Ranks& node : fleet.nodes()) {
    if (count_devices(node, fleet) == expected) continue;
    Finding finding = finding_on(Culprit::kNode, node, fleet);
    finding.name = "gpus";
    finding.rule = "count";
    finding.measured = count_devices(node, fleet);
    finding.expected = expected;
    finding.detail = fmt::format("distinct devices with a rank, against {}",
                                 plan.gpus_per_node > 0 ? "--expect-gpus-per-node" : "most nodes");
    finding.reproduce = fmt::format("{} --expect-gpus-per-node {}", quick_plan_command_for(node, fleet), expected);
    // On CPUs the count is the launcher's choice, not the node's.
    const bool fails = plan.gpus_per_node > 0 || fleet[node.front()].device.is_gpu();
    (fails ? verdict.findings : verdict.warnings).push_back(finding);
  }
}

void add_differences(const std::vector<RankInfo>& ranks, const Fleet& fleet, Verdict& verdict) {
  for (const Difference& difference : find_differences(ranks)) {
    const auto usual = std::ranges::find_if(
        ranks, [&](const RankInfo& rank) { return std::ranges::count(difference.ranks, rank.rank) == 0; });
    for (Finding& finding : difference.tied ? std::vector{finding_on(Culprit::kFleet, difference.ranks, fleet)}
                                            : findings_on_gpus(difference.ranks, fleet)) {
      finding.name = difference.what;
      finding.rule = "inventory";
      finding.detail = fmt::format("'{}', where {} have '{}'", difference.value,
                                   difference.tied ? "as many others" : "most", difference.usual);
      finding.reproduce = quick_plan_command_for(joined({finding.ranks, {usual->rank}}), fleet);
      verdict.findings.push_back(std::move(finding));
    }
  }
}

void add_counters(const RankInfo& rank, const Fleet& fleet, Verdict& verdict) {
  for (const auto& [name, count] : rank.counters) {
    if (count == 0) continue;
    Finding finding = finding_on(Culprit::kGpu, {rank.rank}, fleet);
    finding.name = name;
    finding.rule = "counter";
    finding.measured = count;
    finding.expected = 0;
    finding.detail = "as NVML read it before the run";
    finding.reproduce = quick_plan_command_for({rank.rank}, fleet);
    (std::ranges::count(kFailingCounters, name) > 0 ? verdict.findings : verdict.warnings).push_back(finding);
  }
}

}  // namespace

void add_inventory_findings(const Run& run, const Fleet& fleet, Verdict& verdict) {
  if (run.plan) add_counts(*run.plan, fleet, verdict);
  // A log, or a run that took no inventory, differs from the others only in saying less.
  std::map<std::pair<bool, bool>, std::vector<RankInfo>> by_source;
  for (const RankInfo& rank : run.ranks) {
    by_source[{rank.inventory.empty(), rank.libraries.contains("mpi")}].push_back(rank);
    add_counters(rank, fleet, verdict);
  }
  for (const auto& [source, ranks] : by_source) add_differences(ranks, fleet, verdict);
}

}  // namespace rankbench::acceptance
