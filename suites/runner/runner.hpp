#pragma once

#include "suites/runner/plan.hpp"

namespace rankbench {

/// Called on rank 0 only.
struct RunObserver {
  std::function<void(const Case& item)> case_starting;
  std::function<void(std::vector<Record> records, double seconds, double planned_seconds)> case_progressed;
  std::function<void(std::vector<Record> records)> case_finished;
};

/// Runs cases on all ranks at once, gathering each one's records to rank 0 as JSON when it ends.
class Runner {
 public:
  /// `planned_cases` tells a drill whether there will be a second.
  Runner(Bench& bench, int planned_cases, RunObserver observer)
      : bench_(bench), planned_cases_(planned_cases), observer_(std::move(observer)) {}

  void run(Suite& suite, const std::vector<Case>& cases);

 private:
  void measure_missing(const char* yardstick, bool Case::*wanted, const std::vector<Case>& cases);
  [[nodiscard]] double rate_of(const char* yardstick) const;
  [[nodiscard]] Drill::Kind present_drill(const Case& item) const;

  Bench& bench_;
  int planned_cases_;
  RunObserver observer_;
  int number_ = 0;
  std::map<std::string, double> rates_;  // of the cases that others are shown against; 0 if one failed
};

}  // namespace rankbench
