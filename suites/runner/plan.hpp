// From options to the list of cases to run.
#pragma once

#include "suites/runner/suite.hpp"

namespace rankbench {

struct PlannedSuite {
  std::unique_ptr<Suite> suite;
  std::vector<Case> cases;
};

using Plan = std::vector<PlannedSuite>;

/// Suites in their fixed order. Throws UsageError for an unknown suite, or a filter that is bad or matches nothing.
Plan make_plan(const RunOptions& options, const Machine& machine);

/// Throws UsageError for what cannot fit the devices.
void vet_plan(Plan& plan, const Bench& bench);

int count_cases(const Plan& plan);

}  // namespace rankbench
