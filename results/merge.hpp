// Several runs as one.
#pragma once

#include "results/run.hpp"

namespace rankbench {

/// By the time that they started; as given, if any of them does not say.
void sort_by_start(std::vector<Run>& runs);

/// Gives each rank of `later` the number that its host and local rank have among `earlier`, or else a new one.
void renumber_ranks(Run& later, const std::vector<RankInfo>& earlier);

/// Adds a renumbered run. Its ranks replace those of the same number, and its results those of the same case, provider
/// and ranks, unless they were skipped. The merged run has no verdict.
void merge_into(Run& merged, Run later);

}  // namespace rankbench
