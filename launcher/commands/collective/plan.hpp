// A sweep's options, fitted to the ranks and devices that it runs on.
#pragma once

#include "launcher/commands/collective/options.hpp"

namespace rankbench {

struct SweepPlan {
  std::vector<int> group_of_rank;  // numbers, as the table shows them
  Grouping groups;
  std::vector<CollectiveCase> variants;  // types, operations and roots; each has a sweep of its own
  std::vector<int64_t> sizes;
  int64_t most_bytes = 0;  // -e, or less if memory is short
  std::string untested;    // why the run cannot pass, if a rank has no other in its group
  std::vector<std::string> notices;
};

/// The same on every rank. `memory_bytes` is that of the smallest device. Throws UsageError.
SweepPlan plan_sweep(const SweepOptions& options, const Bench& bench, int64_t memory_bytes);

}  // namespace rankbench
