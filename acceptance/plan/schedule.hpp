// What to run next, as a function of the run so far.
#pragma once

#include "acceptance/groups.hpp"
#include "acceptance/judge/history.hpp"

namespace rankbench::acceptance {

struct Round {
  int item = 0;  // among the plan's cases
  int attempt = 1;
  Groups groups;
  bool alone = false;  // one pair of nodes has the network to itself

  bool operator==(const Round&) const = default;
};

/// Retests while there are suspects, and otherwise the plan's next rounds. Empty when the run is over. The run must
/// have a plan.
std::vector<Round> next_rounds(const Run& run, const Standards& standards);

/// One step of isolation in each case that has suspects: the same group again, its halves, or a known-good partner.
/// After that, a few pairs alone where many are slow.
std::vector<Round> retest_rounds(const Run& run, const History& history);

/// For sending to the other ranks.
std::vector<int> flatten(const std::vector<Round>& rounds);
std::vector<Round> unflatten(const std::vector<int>& numbers);

}  // namespace rankbench::acceptance
