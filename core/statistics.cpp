#include "core/statistics.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <stdexcept>

namespace rankbench {
namespace {

double percentile(const std::vector<double>& sorted, double fraction) {
  const double place = fraction * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(place);
  const size_t above = std::min(below + 1, sorted.size() - 1);
  return std::lerp(sorted[below], sorted[above], place - static_cast<double>(below));
}

}  // namespace

Summary summarize(std::vector<double> values) {
  if (values.empty()) throw std::invalid_argument("there are no values to summarize");
  std::sort(values.begin(), values.end());
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {.median = percentile(values, 0.5),
          .min = values.front(),
          .max = values.back(),
          .mean = mean,
          .stddev = values.size() > 1 ? std::sqrt(squares / (count - 1)) : 0,
          .p90 = percentile(values, 0.9),
          .p99 = percentile(values, 0.99)};
}

double median(std::vector<double> values) { return summarize(std::move(values)).median; }

double mann_whitney_p(const std::vector<double>& first, const std::vector<double>& second) {
  std::map<double, std::pair<double, double>> counts;  // how often each value is in each sample
  for (const double value : first) ++counts[value].first;
  for (const double value : second) ++counts[value].second;
  double wins = 0;
  double smaller_seconds = 0;
  double ties = 0;
  for (const auto& [value, count] : counts) {
    wins += count.first * (smaller_seconds + count.second / 2);
    smaller_seconds += count.second;
    ties += std::pow(count.first + count.second, 3) - (count.first + count.second);
  }
  const double pairs = static_cast<double>(first.size()) * static_cast<double>(second.size());
  const auto total = static_cast<double>(first.size() + second.size());
  const double variance = pairs / 12 * (total + 1 - ties / (total * (total - 1)));
  if (!(variance > 0)) return 1;
  return std::erfc(std::max(0.0, std::abs(wins - pairs / 2) - 0.5) / std::sqrt(2 * variance));
}

}  // namespace rankbench
