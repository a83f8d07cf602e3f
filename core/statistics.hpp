#pragma once

#include <vector>

namespace rankbench {

struct Summary {
  double median = 0;
  double min = 0;
  double max = 0;
  double mean = 0;
  double stddev = 0;  // of a sample: n - 1 in the denominator
  double p90 = 0;
  double p99 = 0;
};

/// Percentiles interpolate between the closest ranks. Both functions throw when given no values.
Summary summarize(std::vector<double> values);
double median(std::vector<double> values);

/// The two-sided p-value of the Mann-Whitney U test: by the normal approximation, corrected for ties and continuity.
double mann_whitney_p(const std::vector<double>& first, const std::vector<double>& second);

}  // namespace rankbench
