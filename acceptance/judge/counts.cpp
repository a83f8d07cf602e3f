// Whether the job has the nodes and GPUs that it should.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "acceptance/judge/findings.hpp"
#include "acceptance/judge/hardware.hpp"
#include "acceptance/judge/reproduce.hpp"

namespace rankbench::acceptance {
namespace {

/// What the acceptance runs say of the job's size. A run of some repaired nodes, or of one GPU, does not shrink it.
struct Counts {
  int expected_nodes = 0;
  int expected_gpus = 0;
  std::map<int, size_t> gpus;  // distinct, by each node's first rank
};

Counts count_all(const History& history) {
  const Fleet& fleet = history.fleet();
  Counts counts;
  for (const Source& source : history.sources()) {
    if (!source.run->is_acceptance()) continue;
    const Requirements& plan = *source.run->plan;
    counts.expected_nodes = std::max(counts.expected_nodes, plan.nodes);
    counts.expected_gpus = std::max(counts.expected_gpus, plan.gpus_per_node);
    for (const Ranks& node : source.fleet.nodes()) {
      std::set<std::string> devices;
      for (const int rank : node) {
        const std::string& uuid = source.fleet[rank].device.uuid;
        devices.insert(uuid.empty() ? std::to_string(rank) : uuid);
      }
      size_t& count = counts.gpus[fleet.nodes()[fleet.node_of(node.front())].front()];
      count = std::max(devices.size(), plan.gpus_per_node > 0 ? 0 : count);
    }
  }
  const bool is_several = history.sources().size() > 1 || history.sources().front().run->is_merged();
  if (is_several && counts.expected_nodes < std::ssize(counts.gpus)) counts.expected_nodes = 0;
  return counts;
}

Ranks whole_nodes(const Ranks& firsts, const Fleet& fleet) {
  std::vector<Ranks> nodes;
  nodes.reserve(firsts.size());
  for (const int rank : firsts) nodes.push_back(fleet.nodes()[fleet.node_of(rank)]);
  return joined(nodes);
}

/// Returns the first rank of each node that it names.
std::set<int> add_gpu_counts(const Counts& counts, Findings& findings) {
  const Fleet& fleet = findings.fleet;
  std::set<int> named;
  const auto blame = [&](const Ranks& firsts, size_t expected, bool shared, const char* against) {
    if (firsts.empty()) return;
    named.insert(firsts.begin(), firsts.end());
    // On CPUs the count is the launcher's choice, not the node's.
    const Weight weight =
        counts.expected_gpus > 0 || fleet[firsts.front()].device.is_gpu() ? Weight::kFails : Weight::kWarns;
    const auto words = [&](int rank) {
      const int first = fleet.nodes()[fleet.node_of(rank)].front();
      return Finding{.name = "gpus",
                     .rule = "count",
                     .measured = counts.gpus.at(first),
                     .expected = expected,
                     .detail = fmt::format("distinct devices with a rank, against {}", against),
                     .reproduce = fmt::format("{} --expect-gpus-per-node {}",
                                              quick_plan_command({first}, findings.history, static_cast<int>(expected)),
                                              expected)};
    };
    if (shared) return findings.add_on_fleet(whole_nodes(firsts, fleet), weight, words);
    for (const int first : findings.without_waived(firsts, weight, words))
      findings.add(findings.on(Culprit::kNode, whole_nodes({first}, fleet), words(first)), weight);
  };
  std::map<std::string, std::map<int, double>> by_model;
  Ranks unexpected;
  for (const auto& [first, count] : counts.gpus) {
    by_model[fleet[first].device.name][first] = static_cast<double>(count);
    if (std::cmp_not_equal(count, counts.expected_gpus)) unexpected.push_back(first);
  }
  if (counts.expected_gpus > 0) {
    blame(unexpected, counts.expected_gpus, counts.gpus.size() >= 3 && 2 * unexpected.size() > counts.gpus.size(),
          "--expect-gpus-per-node");
    return named;
  }
  for (const auto& [model, values] : by_model) {
    blame_worse_side(values, [&](const Ranks& worse, int better, bool shared) {
      blame(worse, counts.gpus.at(better), shared, "other nodes");
    });
  }
  return named;
}

}  // namespace

void add_count_findings(Findings& findings) {
  const Fleet& fleet = findings.fleet;
  const Counts counts = count_all(findings.history);
  if (counts.expected_nodes > 0 && counts.expected_nodes != std::ssize(counts.gpus)) {
    const Ranks all = joined(fleet.nodes());
    findings.add(
        findings.on(Culprit::kFleet, all,
                    {.name = "nodes",
                     .rule = "count",
                     .measured = counts.gpus.size(),
                     .expected = counts.expected_nodes,
                     .detail = "the job is not the size that --expect-nodes gives",
                     .reproduce = fmt::format("{} --expect-nodes {}", quick_plan_command(all, findings.history),
                                              counts.expected_nodes)}),
        Weight::kFails);
  }
  const std::set<int> named = add_gpu_counts(counts, findings);
  Ranks with_idle_gpus;
  for (const auto& [first, count] : counts.gpus) {
    if (!named.contains(first) && std::cmp_greater(count_visible_gpus(fleet[first]), count))
      with_idle_gpus.push_back(first);
  }
  if (with_idle_gpus.empty()) return;
  const int first = with_idle_gpus.front();
  const int visible = count_visible_gpus(fleet[first]);
  findings.add(
      findings.on(with_idle_gpus.size() == 1 ? Culprit::kNode : Culprit::kFleet, whole_nodes(with_idle_gpus, fleet),
                  {.name = "gpus",
                   .rule = "count",
                   .measured = counts.gpus.at(first),
                   .expected = visible,
                   .detail = "there are fewer ranks than visible GPUs, so some were not tested; start a rank for each",
                   .reproduce = quick_plan_command(with_idle_gpus, findings.history, visible)}),
      Weight::kWarns);
}

}  // namespace rankbench::acceptance
