// An acceptance plan, read from TOML.
#pragma once

#include "acceptance/settings.hpp"
#include "results/schema/verdict.hpp"
#include "suites/runner/options.hpp"

namespace rankbench::acceptance {

struct StagedPlan {
  Requirements requirements;
  int trials = kDefaultTrials;
};

/// A shipped plan by its name, or else the file of that path.
SettingsFile find_plan(const std::string& name);

/// With its patterns replaced by the cases that they match under these options. Throws UsageError with the line.
StagedPlan read_plan(const SettingsFile& file, const RunOptions& options, bool on_gpus);

}  // namespace rankbench::acceptance
