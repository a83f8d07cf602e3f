// Two runs, case by case.
#pragma once

#include "results/run.hpp"

namespace rankbench {

/// The metric that is shown beside the times, and not judged.
constexpr const char* kComparedMemory = "peak_memory_bytes";

enum class Change { kNone, kFaster, kSlower, kNowWrong, kNowError, kUntimed, kOnlyInBase, kOnlyInNew };

struct CaseComparison {
  CaseRecords base;  // either may be empty
  CaseRecords next;
  Change change = Change::kNone;
  std::optional<double> speedup;  // the base's time over the new one's
};

struct RunComparison {
  std::vector<CaseComparison> cases;
  std::optional<double> geometric_mean;  // of the speedups

  /// A case that got slower, or is now wrong, fails. One that now has errors where it had none is incomplete.
  [[nodiscard]] Outcome outcome() const;
};

/// Joins on case and provider; a case that has no provider in common joins on its name. Faster and slower need a
/// change in time beyond `threshold`, a fraction, and where both sides have enough samples a significant Mann-Whitney
/// test. The result points into the runs.
RunComparison compare_runs(const Run& base, const Run& next, double threshold);

/// Drops the params and metrics that a comparison does not use, which is half of a run's memory.
void trim_for_comparison(Record& record);

std::string render_comparison(const Run& base, const Run& next, const RunComparison& comparison);

}  // namespace rankbench
