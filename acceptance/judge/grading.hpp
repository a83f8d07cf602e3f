// Holds each piece of evidence to its limits, and parts what it misses into its own and what most nodes share.
#pragma once

#include "acceptance/judge/baseline.hpp"

namespace rankbench::acceptance {

/// All that a cohort is graded against, beside its own members.
struct Context {
  const Fleet& fleet;
  const Standards& standards;
  const LineRates& line_rates;
  const Cohorts& cohorts;
};

/// Says at which of its sizes each group of a series meets its peers and the baseline.
void mark_common_sizes(Sizes& sizes, const Baseline& baseline);

/// Groups with one of the `culprits` are graded, but are nobody's reference.
void grade(Cohort& cohort, const std::set<int>& culprits, const Context& context);

/// The limit among its peers, for one that has no speed of its own to judge. Empty if they give none.
std::optional<Limit> limit_of_peers(const Cohort& cohort, const Context& context);

}  // namespace rankbench::acceptance
