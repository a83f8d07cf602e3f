#include "suites/runner/series.hpp"

#include <algorithm>

namespace rankbench {

void Series::add(double time, double value) {
  const auto last = static_cast<double>(stretches_.size() - 1);
  Stretch& stretch = stretches_[static_cast<size_t>(std::min(time / step_, last))];
  stretch = {stretch.sum + value, stretch.count + 1};
}

std::vector<std::optional<double>> Series::means() const {
  std::vector<std::optional<double>> means;
  means.reserve(stretches_.size());
  for (const auto& [sum, count] : stretches_) means.push_back(count > 0 ? std::optional(sum / count) : std::nullopt);
  return means;
}

std::vector<double> Series::values() const {
  std::vector<double> values;
  for (const std::optional<double> mean : means()) {
    if (mean) values.push_back(*mean);
  }
  return values;
}

}  // namespace rankbench
