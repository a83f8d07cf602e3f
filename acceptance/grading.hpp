#pragma once

#include "acceptance/baseline.hpp"

namespace rankbench::acceptance {

/// Holds each member to its floor, its peers and the baseline, and their median to the best of them. Groups with one of
/// the `culprits` are graded, but are nobody's reference.
void grade_peers(Peers& peers, const std::set<int>& culprits, const Fleet& fleet, const Standards& standards);

const Floor* floor_of(const Peers& peers, const Criteria& criteria);

/// The parts of a group that can be swapped for others: its nodes, or within one node its ranks.
std::vector<Ranks> endpoints_of(const Ranks& group, const Fleet& fleet);

}  // namespace rankbench::acceptance
