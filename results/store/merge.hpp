// Several runs as one.
#pragma once

#include "results/schema/run.hpp"

namespace rankbench {

/// A run, with the name by which the user gave it.
struct NamedRun {
  std::string name;
  Run run;
};

/// Runs that say when they started take each other's places by that time. Imported ones, whose time is only that of the
/// import, stay where they were given.
void put_in_order(std::vector<NamedRun>& runs);

/// Throws UsageError if `later` cannot be of the cluster that has these ranks: one is of CPUs and the other of GPUs, or
/// it has all of their several hosts' names and none of their GPUs.
void refuse_other_cluster(const NamedRun& later, const std::vector<RankInfo>& earlier);

/// Whether another GPU in the same slot is the same rank, as it is after a repair.
enum class OtherGpu { kTakesTheSlot, kIsAnotherRank };

/// For each rank of `later` that is one of `earlier`, that rank's number. A GPU is known on its host by UUID or bus id.
/// Its place among the host's ranks counts only where `later` has all of them, or where neither side has any id.
std::map<int, int> match_ranks(const std::vector<RankInfo>& later, const std::vector<RankInfo>& earlier,
                               OtherGpu other_gpu);

/// Gives each rank of `later` the number that it has among `earlier`, or else a new one.
void renumber_ranks(Run& later, const std::vector<RankInfo>& earlier, OtherGpu other_gpu);

/// Adds renumbered ranks. What `later` does not say of a device stays as it was known.
void merge_ranks(std::vector<RankInfo>& merged, const std::vector<RankInfo>& later);

RunInfo merge_info(RunInfo info, const RunInfo& later, size_t replaced_results);

/// Runs that have no verdict. A later result replaces that of the same case, provider and ranks, unless it was skipped.
Run merge_runs(std::vector<NamedRun> runs);

}  // namespace rankbench
