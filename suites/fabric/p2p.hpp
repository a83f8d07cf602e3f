#pragma once

#include "suites/runner/suite.hpp"

namespace rankbench {

/// Every pair of ranks on each node, once. A round has one pair of a node at most, so that pairs share no link.
std::vector<Grouping> p2p_rounds(const std::vector<int>& node_of_rank);

/// All cases of `p2p_suite()`, once for each round. Their params differ by rank.
std::vector<Case> p2p_cases(const Bench& bench);

}  // namespace rankbench
