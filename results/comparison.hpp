// Two runs, case by case.
#pragma once

#include "results/run.hpp"

namespace rankbench {

enum class Change { kNone, kFaster, kSlower, kNowWrong, kUntimed, kOnlyInBase, kOnlyInNew };

struct CaseComparison {
  CaseRecords base;  // either may be empty
  CaseRecords next;
  Change change = Change::kNone;
  std::optional<double> speedup;  // the base's time over the new one's
};

struct RunComparison {
  std::vector<CaseComparison> cases;
  std::optional<double> geometric_mean;  // of the speedups

  /// Whether any case got slower, or was right and is now wrong.
  [[nodiscard]] bool has_regression() const;
};

/// Joins on case and provider; a case that has no provider in common joins on its name. Faster and slower need a
/// change in time beyond `threshold`, a fraction, and where both sides have enough samples a significant Mann-Whitney
/// test. The result points into the runs.
RunComparison compare_runs(const Run& base, const Run& next, double threshold);

std::string render_comparison(const Run& base, const Run& next, const RunComparison& comparison);

}  // namespace rankbench
