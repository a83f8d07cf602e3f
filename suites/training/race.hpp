#pragma once

#include <algorithm>
#include <numeric>

#include "core/statistics.hpp"
#include "kernels/device.hpp"

namespace rankbench {

/// The seconds that each launch takes, right in proportion. Those that are near the fastest take turns without a pause
/// for about `seconds`, and are compared within each round: a GPU at its power limit changes its clock more than they
/// differ.
inline std::vector<double> race(Device& device, const std::vector<Launch>& launches, double seconds) {
  constexpr double kNear = 1.25;
  constexpr double kLeastRounds = 9;
  constexpr double kMostRounds = 99;
  std::vector<double> times;
  times.reserve(launches.size());
  for (const Launch& launch : launches) times.push_back(std::ranges::min(device.time(2, {}, launch)));
  const double fastest = std::ranges::min(times);
  std::vector<size_t> field;
  for (size_t i = 0; i < launches.size(); ++i) {
    if (times[i] <= kNear * fastest) field.push_back(i);
  }
  const size_t size = field.size();
  if (size == 1) return times;

  // Each round starts one further on, so that none always follows the same other.
  const auto entrant = [size](size_t sample) { return (sample + sample / size) % size; };
  const auto rounds =
      static_cast<size_t>(std::clamp(seconds / (fastest * static_cast<double>(size)), kLeastRounds, kMostRounds));
  size_t next = 0;
  const std::vector<double> samples =
      device.time(static_cast<int>(rounds * size), {}, [&] { launches[field[entrant(next++)]](); });
  std::vector<std::vector<double>> shares(size);
  for (size_t first = 0; first < samples.size(); first += size) {
    const double total = std::accumulate(&samples[first], &samples[first] + size, 0.0);
    for (size_t i = first; i < first + size; ++i) shares[entrant(i)].push_back(samples[i] / total);
  }
  double best = INFINITY;
  for (const std::vector<double>& own : shares) best = std::min(best, median(own));
  // On the scale of the first times, which those outside the field keep.
  for (size_t i = 0; i < size; ++i) times[field[i]] = fastest * median(shares[i]) / best;
  return times;
}

/// The fastest, unless the first is within `least_gain` times its time.
inline size_t winner(const std::vector<double>& times, double least_gain) {
  const auto fastest = std::ranges::min_element(times);
  return times.front() > least_gain * *fastest ? fastest - times.begin() : 0;
}

}  // namespace rankbench
