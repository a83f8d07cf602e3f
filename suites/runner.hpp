#pragma once

#include "ranks/watchdog.hpp"
#include "suites/plan.hpp"

namespace rankbench {

/// Called on rank 0 only.
struct RunObserver {
  std::function<void(int number, const std::string& name)> case_starting;
  std::function<void(std::vector<Record> records)> case_finished;
};

/// Runs every case on all ranks at once, gathering each one's records to rank 0 as JSON when it ends.
void run_plan(const Plan& plan, Bench& bench, Watchdog& watchdog, const RunObserver& observer);

}  // namespace rankbench
