// What most nodes share is the fleet's fault, and no one node's.
#pragma once

#include <functional>

#include "acceptance/fleet.hpp"

namespace rankbench::acceptance {

/// Whether a GPU or group passed some test.
struct Vote {
  const Ranks* ranks;
  bool misses = false;
};

/// For each vote, whether it is a miss that most of `least_nodes` or more nodes share: as whole nodes, or in the same
/// place within each, as a rail is.
std::vector<bool> find_shared_misses(const std::vector<Vote>& votes, const Fleet& fleet, size_t least_nodes = 3);

/// Where a higher value is better, calls `blame` with the ranks under the median and one that has it. If the median is
/// under the best, it is also called for the rest that are, as `shared`.
void blame_worse_side(const std::map<int, double>& values,
                      const std::function<void(const Ranks& worse, int better, bool shared)>& blame);

}  // namespace rankbench::acceptance
