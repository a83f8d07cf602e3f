// From a round to the suite's cases that run it.
#pragma once

#include "acceptance/plan.hpp"
#include "acceptance/schedule.hpp"
#include "suites/plan.hpp"

namespace rankbench::acceptance {

class Casebook {
 public:
  struct Page {
    Suite& suite;
    std::vector<Case> cases;
  };

  /// Throws UsageError for what cannot fit the devices.
  Casebook(StagedPlan plan, const Bench& bench);

  [[nodiscard]] Page cases_of(const Round& round) const;

 private:
  StagedPlan plan_;
  Machine machine_;
  Plan suites_;
};

}  // namespace rankbench::acceptance
