#include "acceptance/noise.hpp"

#include <algorithm>
#include <cmath>

namespace rankbench::acceptance {
namespace {

constexpr double kDeviationsPerMad = 1.4826;  // of a normal distribution, as is the next
constexpr double kErrorOfMedian = 1.2533;     // over that of the mean
constexpr double kLeastDeviations = 3;
constexpr double kFalseFailures = 1e-3;  // a bound on the chance that any one of a case's healthy peers fails

/// From the median absolute deviation, which up to half of the values cannot inflate.
double robust_deviation(std::vector<double> values, double centre) {
  for (double& value : values) value = std::abs(value - centre);
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return kDeviationsPerMad * *middle / centre;
}

double error_of_median(const Record& record) {
  if (record.samples.empty()) return 0;
  return kErrorOfMedian * robust_deviation(record.samples, record.seconds->median) / std::sqrt(record.samples.size());
}

/// Interference only ever slows a sample down, so the best one shows what a CPU rank can do.
double best_sample_rate(const Subject& subject) {
  double best = 0;
  for (const Record* record : subject.attempts) {
    const double rate = rate_of(*record);
    if (rate > 0) best = std::max(best, rate * record->seconds->median / record->seconds->min);
  }
  return best;
}

}  // namespace

Reference reference_of(std::vector<double> rates, const Peers& peers, const Criteria& criteria) {
  std::ranges::sort(rates);
  const double middle = rates[rates.size() / 2];
  const bool low_quartile = rates.size() >= 4 && rates[rates.size() / 4] < middle * (1 - criteria.peers.warn);
  return {middle, robust_deviation(rates, middle), rates.size(), peers.nodes > 1 && low_quartile};
}

Grade grade_shortfall(const Subject& subject, const Timing& attempt, const Reference& reference, const Levels& levels,
                      const Peers& peers, const Criteria& criteria) {
  const double shortfall = 1 - attempt.rate / reference.rate;
  if (shortfall <= levels.warn || shortfall <= kLeastDeviations * error_of_median(*attempt.record)) return Grade::kGood;
  if (!peers.device->is_gpu() && criteria.cpu_noise > 0 &&
      1 - best_sample_rate(subject) / reference.rate <= criteria.cpu_noise) {
    return Grade::kGood;
  }
  // The slowest of n healthy peers lies about sqrt(2 ln n) deviations out. No scatter excuses what would fail a fleet.
  const auto is_clear = [&](double chance) {
    const double deviations = std::sqrt(2 * std::log(static_cast<double>(reference.count) / chance));
    return shortfall > std::min(std::max(deviations, kLeastDeviations) * reference.spread, criteria.fleet.fail);
  };
  if (!is_clear(1)) return Grade::kGood;
  // Healthy pairs of nodes can fall into two bands by their route, and the median lands in either.
  const double fail = reference.has_slower_routes ? 2 * levels.fail : levels.fail;
  return shortfall > fail && is_clear(kFalseFailures) ? Grade::kSlow : Grade::kDoubtful;
}

}  // namespace rankbench::acceptance
