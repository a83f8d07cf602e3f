#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "acceptance/case_names.hpp"
#include "acceptance/findings.hpp"
#include "acceptance/groups.hpp"
#include "results/text_verdict.hpp"

namespace rankbench::acceptance {
namespace {

struct Area {
  const char* name;
  bool (*has)(const Peers& peers);
};

bool tests_fabric(const Peers& peers) { return peers.size > 1 && is_fabric(peers.name); }

constexpr std::array<Area, 7> kAreas{
    {{"each GPU's speed", [](const Peers& peers) { return peers.size == 1 && peers.members.front().is_timed(); }},
     {"the memory pattern", [](const Peers& peers) { return suite_of(peers.name) == "memory"; }},
     {"silent corruption", [](const Peers& peers) { return suite_of(peers.name) == "digest"; }},
     {"the fabric within a node", [](const Peers& peers) { return tests_fabric(peers) && peers.nodes == 1; }},
     {"the fabric between nodes", [](const Peers& peers) { return tests_fabric(peers) && peers.nodes > 1; }},
     {"the soak", [](const Peers& peers) { return is_soak(peers.name); }},
     {"decode", [](const Peers& peers) { return suite_of(peers.name) == "decode"; }}}};

void add_areas(const Run& run, const Isolation& isolation, Verdict& verdict) {
  const Fleet& fleet = isolation.fleet;
  std::vector<std::string> absent;
  if (std::ranges::all_of(run.ranks, [](const RankInfo& rank) { return rank.inventory.empty(); })) {
    absent.emplace_back("the inventory");
  }
  for (const Area& area : kAreas) {
    std::vector<bool> tested(fleet.nodes().size());
    for (const Peers& peers : isolation.peers) {
      if (!area.has(peers)) continue;
      for (const Subject& subject : peers.members) {
        if (subject.result.grade == Grade::kUntested) continue;
        for (const int rank : subject.ranks) tested[fleet.node_of(rank)] = true;
      }
    }
    std::vector<std::string> hosts;
    for (size_t node = 0; node < tested.size(); ++node) {
      if (!tested[node]) hosts.push_back(fleet[fleet.nodes()[node].front()].host);
    }
    if (hosts.size() == tested.size()) {
      absent.emplace_back(area.name);
    } else if (!hosts.empty()) {
      verdict.not_covered.push_back(fmt::format("{} on {}", area.name, list_some(hosts)));
    }
  }
  if (!absent.empty()) verdict.not_covered.push_back("no results for " + list_some(absent, absent.size()));
}

void add_cases_not_run(const Run& run, const Fleet& fleet, Verdict& verdict) {
  std::set<std::string_view> required;
  std::vector<std::string> inapplicable;
  for (size_t i = 0; run.plan && i < run.plan->cases.size(); ++i) {
    RequiredCase item = run.plan->cases[i];
    required.insert(run.plan->cases[i].name);
    item.rounds = 1;
    if (planned_groups(item, fleet).empty())
      inapplicable.push_back(fmt::format("{} ({})", item.name, name_of(item.scope)));
  }
  if (!inapplicable.empty()) {
    verdict.not_covered.push_back("too few nodes or whole GPUs for " + list_some(inapplicable, inapplicable.size()));
  }
  std::set<std::string_view> reasons;
  for (const Record& record : run.results) {
    if (record.status != Status::kSkipped || required.contains(record.name) || !reasons.insert(record.reason).second)
      continue;
    verdict.not_covered.push_back(fmt::format("{} was skipped: {}", record.name, record.reason));
  }
}

void add_unjudged_speeds(const Run& run, const Isolation& isolation, const Criteria& criteria, Verdict& verdict) {
  std::vector<std::string> unjudged;
  std::set<const Floor*> used;
  for (const Peers& peers : isolation.peers) {
    const auto counts = [](const Subject& subject) { return subject.at_largest_size && subject.is_timed(); };
    if (std::ranges::none_of(peers.members, counts)) continue;
    used.insert(floor_of(peers, criteria));
    if (!peers.compared && std::ranges::count(unjudged, peers.name) == 0) unjudged.push_back(peers.name);
  }
  if (!unjudged.empty()) {
    verdict.not_covered.push_back(fmt::format(
        "the speed of {}: no floor, and no peer or baseline, or too short to compare", list_some(unjudged, 3)));
  }
  for (const Floor& floor : criteria.floors) {
    if (floor.shipped || used.contains(&floor)) continue;
    verdict.not_covered.push_back(
        fmt::format("the floor for {} on '{}' in {} applied to no result", floor.name, floor.gpu, criteria.file.name));
  }
  std::set<std::string_view> models;
  for (const RankInfo& rank : run.ranks) {
    const DeviceInfo& device = rank.device;
    if (!models.insert(device.name).second) continue;
    if (!device.is_mig_slice() &&
        std::ranges::any_of(criteria.floors, [&](const Floor& floor) { return matches(floor.gpu, device.name); }))
      continue;
    verdict.not_covered.push_back(fmt::format("there are no floors for {}{}: it is judged against its peers only",
                                              device.is_mig_slice() ? "a MIG slice of " : "", device.name));
  }
}

void count_pairs(const Isolation& isolation, Verdict& verdict) {
  const Fleet& fleet = isolation.fleet;
  std::set<std::pair<int, int>> pairs;
  for (const Peers& peers : isolation.peers) {
    if (peers.nodes != 2 || !tests_fabric(peers)) continue;
    for (const Subject& subject : peers.members) {
      const std::vector<Ranks> ends = fleet.by_node(subject.ranks);
      if (subject.result.grade != Grade::kUntested) pairs.emplace(fleet.node_of(ends[0][0]), fleet.node_of(ends[1][0]));
    }
  }
  verdict.pairs_tested = std::ssize(pairs);
  verdict.pairs_total = std::ssize(fleet.nodes()) * (std::ssize(fleet.nodes()) - 1) / 2;
}

}  // namespace

void add_coverage(const Run& run, const Isolation& isolation, const Criteria& criteria, Verdict& verdict) {
  add_areas(run, isolation, verdict);
  add_cases_not_run(run, isolation.fleet, verdict);
  add_unjudged_speeds(run, isolation, criteria, verdict);
  count_pairs(isolation, verdict);
}

}  // namespace rankbench::acceptance
