// Several runs as one.
#pragma once

#include "results/run.hpp"

namespace rankbench {

/// By the time that they started; as given, if any of them does not say.
void sort_by_start(std::vector<Run>& runs);

/// Whether another GPU in the same place is the same rank, as it is after a repair.
enum class OtherGpu { kTakesTheSeat, kIsAnotherRank };

/// Gives each rank of `later` the number that its host and local rank have among `earlier`, or else a new one.
void renumber_ranks(Run& later, const std::vector<RankInfo>& earlier, OtherGpu other_gpu = OtherGpu::kTakesTheSeat);

/// Adds a renumbered run. Its ranks replace those of the same number, and its results those of the same case, provider
/// and ranks, unless they were skipped. The merged run has no verdict.
void merge_into(Run& merged, Run later);

/// Runs that have no verdict, in the order of their start.
Run merge_runs(std::vector<Run> runs);

}  // namespace rankbench
