// A run as one line for each set of records whose times can stand together. Everything here points into the run.
#pragma once

#include "results/analysis/rank_index.hpp"
#include "results/analysis/rate.hpp"
#include "results/schema/run.hpp"

namespace rankbench {

struct CaseSummary {
  std::string label;  // the case, then whatever tells this line from the case's others
  CaseRecords records;
  std::optional<Summary> seconds;  // of the records' medians
  std::optional<Rate> rate;
  std::optional<double> share;  // of the ceiling
  std::string slowest = "-";    // where it is
  std::string marks;            // anything but "ok" and "measured": "projected", "wrong 1/8"
};

/// A case has a line for each group shape, device model and basis in which it was timed.
std::vector<CaseSummary> summarize_cases(const std::vector<CaseRecords>& cases, const RankIndex& ranks);

/// One line for each status and reason, the worst first. Reasons that differ by rank count as one within a case.
std::vector<std::string> list_problems(const std::vector<CaseRecords>& cases, const RankIndex& ranks);

}  // namespace rankbench
