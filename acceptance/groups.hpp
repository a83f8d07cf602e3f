// Which ranks a plan puts together.
#pragma once

#include <set>

#include "acceptance/fleet.hpp"
#include "results/schema/verdict.hpp"

namespace rankbench::acceptance {

/// Disjoint groups, each in rising order, that run at the same time.
using Groups = std::vector<Ranks>;

/// The circle method: over all rounds, each of `count` members meets each other one once.
int count_round_robin_rounds(int count);
std::vector<std::pair<int, int>> round_robin(int count, int round);

/// Possible partners, starting from the next: the same rails of each other node, and the other ranks of the same node.
std::vector<Ranks> same_rails_elsewhere(const Ranks& endpoint, const Fleet& fleet);
std::vector<Ranks> neighbours_of(int rank, const Fleet& fleet);

/// The rounds of one case; none where it does not apply. No group has one of the `benched` ranks, and the whole job
/// does without the nodes of the `culprits`.
std::vector<Groups> planned_groups(const RequiredCase& item, const Fleet& fleet, const std::set<int>& benched = {},
                                   const std::set<int>& culprits = {});

struct GroupCount {
  int64_t rounds = 0;
  int64_t groups = 0;
};

/// Those of `planned_groups` on healthy nodes with these numbers of ranks. Listing them takes the square of the nodes.
GroupCount count_planned_groups(const RequiredCase& item, const std::vector<int>& node_sizes);

}  // namespace rankbench::acceptance
