// Whether a rate is under a reference by more than chance would put it.
#pragma once

#include "acceptance/criteria.hpp"
#include "acceptance/peers.hpp"

namespace rankbench::acceptance {

struct Reference {
  double rate = 0;
  double spread = 0;  // a standard deviation between peers, as a fraction of the rate
  size_t count = 0;
  bool has_slower_routes = false;  // a quarter or more of the paths between nodes lie well under the rate
};

/// The median of at least one rate. Of two middle ones it is the higher, since faults only make things slower.
Reference reference_of(std::vector<double> rates, const Peers& peers, const Criteria& criteria);

/// Good, doubtful or slow. `attempt` is one of the subject's.
Grade grade_shortfall(const Subject& subject, const Timing& attempt, const Reference& reference, const Levels& levels,
                      const Peers& peers, const Criteria& criteria);

}  // namespace rankbench::acceptance
