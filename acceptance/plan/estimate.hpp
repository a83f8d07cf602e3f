// How long a plan takes, on nodes with the given numbers of ranks.
#pragma once

#include "acceptance/plan/plan.hpp"

namespace rankbench::acceptance {

struct Estimate {
  int64_t rounds = 0;
  double seconds = 0;
  double least_seconds = 0;  // its soaks in full, and half of the rest, which is rough
};

Estimate estimate(const StagedPlan& plan, const std::vector<int>& node_sizes, bool on_gpus);

/// For --dry-run: each stage with its cases, groups and time.
std::string render_plan(const StagedPlan& plan, const std::vector<int>& node_sizes, bool on_gpus);

}  // namespace rankbench::acceptance
