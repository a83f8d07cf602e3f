#include "acceptance/judge/majority.hpp"

#include <algorithm>

namespace rankbench::acceptance {
namespace {

constexpr size_t kLeastNodesInOnePlace = 3;  // two bad GPUs may be in the same place by chance

/// A node, and places within it: none for the node as a whole.
using Unit = std::pair<int, std::vector<int>>;

struct Tally {
  size_t votes = 0;
  size_t misses = 0;
  bool with_partners = false;

  /// A group across nodes misses if either end is bad, so a node is held to miss only if nearly all of its groups do.
  [[nodiscard]] bool has_missed() const { return with_partners ? 10 * misses >= 9 * votes : 2 * misses > votes; }
};

std::vector<Unit> units_of(const Ranks& ranks, const Fleet& fleet, bool by_place) {
  std::vector<Unit> units;
  for (const Ranks& part : fleet.by_node(ranks)) {
    Unit& unit = units.emplace_back(fleet.node_of(part.front()), std::vector<int>());
    for (size_t i = 0; by_place && i < part.size(); ++i) unit.second.push_back(fleet[part[i]].local_rank);
  }
  return units;
}

}  // namespace

std::vector<bool> find_shared_misses(const std::vector<Vote>& votes, const Fleet& fleet, size_t least_nodes) {
  std::vector<bool> shared(votes.size());
  std::set<int> nodes;
  std::set<int> nodes_with_a_miss;
  if (std::ranges::none_of(votes, &Vote::misses)) return shared;
  for (const Vote& vote : votes) {
    for (const int rank : *vote.ranks) {
      nodes.insert(fleet.node_of(rank));
      if (vote.misses) nodes_with_a_miss.insert(fleet.node_of(rank));
    }
  }
  if (nodes.size() < least_nodes || 2 * nodes_with_a_miss.size() <= nodes.size()) return shared;
  for (const bool by_place : {false, true}) {
    std::map<Unit, Tally> tallies;
    for (const Vote& vote : votes) {
      const std::vector<Unit> units = units_of(*vote.ranks, fleet, by_place);
      for (const Unit& unit : units) {
        Tally& tally = tallies[unit];
        tally = {tally.votes + 1, tally.misses + (vote.misses ? 1 : 0), units.size() > 1};
      }
    }
    std::map<std::vector<int>, size_t> missing_nodes;  // by place, as is the next
    std::map<std::vector<int>, Tally> totals;
    for (const auto& [unit, tally] : tallies) {
      missing_nodes[unit.second] += tally.has_missed() ? 1 : 0;
      totals[unit.second].votes += tally.votes;
      totals[unit.second].misses += tally.misses;
    }
    const auto is_widespread = [&](const Unit& unit) {
      const size_t count = missing_nodes[unit.second];
      // Logs may have a place in only one group of a node, which misses for whatever reason.
      const bool is_place = count >= kLeastNodesInOnePlace && totals[unit.second].has_missed();
      return tallies[unit].has_missed() && 2 * count > nodes.size() && (!by_place || is_place);
    };
    for (size_t i = 0; i < votes.size(); ++i) {
      if (votes[i].misses && std::ranges::any_of(units_of(*votes[i].ranks, fleet, by_place), is_widespread))
        shared[i] = true;
    }
  }
  return shared;
}

void blame_worse_side(const std::map<int, double>& values,
                      const std::function<void(const Ranks& worse, int better, bool shared)>& blame) {
  if (values.empty()) return;
  std::vector<double> sorted;
  sorted.reserve(values.size());
  for (const auto& [rank, value] : values) sorted.push_back(value);
  std::ranges::sort(sorted);
  const double usual = sorted[sorted.size() / 2];
  const auto holder_of = [&](double wanted) {
    return std::ranges::find_if(values, [&](const auto& entry) { return entry.second == wanted; })->first;
  };
  Ranks shared;
  Ranks own;
  for (const auto& [rank, value] : values) {
    if (value < sorted.back()) (value < usual ? own : shared).push_back(rank);
  }
  blame(shared, holder_of(sorted.back()), true);
  blame(own, holder_of(usual), false);
}

}  // namespace rankbench::acceptance
