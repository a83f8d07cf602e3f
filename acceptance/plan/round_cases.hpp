// From a round to the suite's cases that run it.
#pragma once

#include "acceptance/plan/plan.hpp"
#include "acceptance/plan/schedule.hpp"
#include "suites/runner/plan.hpp"

namespace rankbench::acceptance {

class RoundCases {
 public:
  struct Selection {
    Suite& suite;
    std::vector<Case> cases;
  };

  /// Throws UsageError for what cannot fit the devices.
  RoundCases(StagedPlan plan, const Bench& bench);

  [[nodiscard]] Selection cases_of(const Round& round) const;

 private:
  StagedPlan plan_;
  Machine machine_;
  Plan suites_;
};

}  // namespace rankbench::acceptance
