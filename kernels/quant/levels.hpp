// Fitting a group of values to evenly spaced levels.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

namespace rankbench {

/// The nearest of `lowest` to `highest` steps; 0 if there is no step.
inline int nearest_level(double value, double step, int lowest, int highest) {
  if (step == 0) return 0;
  return static_cast<int>(std::rint(std::clamp<double>(value / step, lowest, highest)));
}

/// The value of the largest size, with its sign.
inline float extreme_of(std::span<const float> values) {
  return *std::ranges::max_element(values, {}, [](float value) { return std::abs(value); });
}

/// value = step * level - min
struct Spacing {
  double step = 0;
  double min = 0;
};

/// Sums for least squares, of values and of the levels that a trial spacing rounds them to.
struct LevelSums {
  double count = 0;
  double levels = 0;
  double level_squares = 0;
  double values = 0;
  double products = 0;

  LevelSums(std::span<const float> group, Spacing trial, int lowest, int highest) {
    for (const float value : group) {
      const double level = nearest_level(value + trial.min, trial.step, lowest, highest);
      count += 1;
      levels += level;
      level_squares += level * level;
      values += value;
      products += level * value;
    }
  }

  [[nodiscard]] Spacing best_through_zero() const { return {level_squares > 0 ? products / level_squares : 0, 0}; }

  /// Formats cannot hold a negative min.
  [[nodiscard]] Spacing best_with_min() const {
    const double spread = count * level_squares - levels * levels;
    const double step = spread > 0 ? (count * products - levels * values) / spread : 0;
    const double min = (step * levels - values) / count;
    return min >= 0 ? Spacing{step, min} : best_through_zero();
  }

  /// The squared error of a least-squares spacing, less the sum of the values' squares.
  [[nodiscard]] double error_of(Spacing best) const { return best.min * values - best.step * products; }
};

/// Tries spacings that put the extremes from one level inside the last to one beyond it, refits each by least squares,
/// and keeps the one with the least squared error. Levels from 0 have a min; others pass through zero.
inline Spacing fit_spacing(std::span<const float> group, int lowest, int highest) {
  constexpr int kTrialsALevel = 4;
  const bool has_min = lowest == 0;
  const double min = has_min ? -std::min(0.0F, std::ranges::min(group)) : 0;
  const double reach = has_min ? std::ranges::max(group) + min : -extreme_of(group);
  Spacing best;
  double least_error = 0;
  for (int trial = -kTrialsALevel; trial <= kTrialsALevel; ++trial) {
    const double steps = (has_min ? highest : -lowest) + static_cast<double>(trial) / kTrialsALevel;
    const LevelSums sums(group, {reach / steps, min}, lowest, highest);
    const Spacing fitted = has_min ? sums.best_with_min() : sums.best_through_zero();
    if (sums.error_of(fitted) >= least_error) continue;
    least_error = sums.error_of(fitted);
    best = fitted;
  }
  return best;
}

}  // namespace rankbench
