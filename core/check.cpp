#include "core/check.hpp"

#include <fmt/format.h>

#include <cmath>
#include <limits>

#include "core/portable.hpp"

namespace rankbench {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Neighbouring floats differ by one, and so do the two zeros.
int64_t place_among_floats(float value) {
  const int64_t size = bits_as<uint32_t>(value) & 0x7FFFFFFFU;
  return std::signbit(value) ? -1 - size : size;
}

}  // namespace

Comparison::Comparison(std::string method, double bound) : check_{.method = std::move(method), .bound = bound} {}

bool Comparison::is_new_worst(double error) {
  if (std::isnan(error)) error = kInfinity;
  compared_any_ = true;
  if (error <= check_.relative_error) return false;
  check_.relative_error = error;
  return true;
}

void Comparison::add(std::string_view what, int64_t index, double actual, double expected, double scale,
                     double rounding) {
  const double excess = std::abs(actual - expected) - rounding;
  if (is_new_worst(excess <= 0 ? 0 : excess / scale)) {
    check_.worst = fmt::format("{} {} is {:.9g}, expected {:.9g}", what, index, actual, expected);
  }
}

void Comparison::add_vector(std::string_view what, std::span<const double> actual, std::span<const double> expected) {
  if (is_new_worst(relative_distance(actual, expected))) check_.worst = fmt::format("{} differs", what);
}

void Comparison::require_bits(std::string_view what, int64_t index, float actual, float expected, int most_ulps) {
  const int64_t ulps = std::abs(place_among_floats(actual) - place_among_floats(expected));
  if (is_new_worst(ulps <= most_ulps && !std::isnan(actual) && !std::isnan(expected) ? 0 : kInfinity)) {
    check_.worst = fmt::format("{} {} is 0x{:08x} ({:.9g}), expected 0x{:08x} ({:.9g}): {} ulp apart", what, index,
                               bits_as<uint32_t>(actual), actual, bits_as<uint32_t>(expected), expected, ulps);
  }
}

void Comparison::require(bool holds, std::string_view otherwise) {
  if (is_new_worst(holds ? 0 : kInfinity)) check_.worst = otherwise;
}

Check Comparison::result() const {
  if (compared_any_) return check_;
  return {check_.method, kInfinity, check_.bound, "nothing was compared"};
}

double relative_distance(std::span<const double> actual, std::span<const double> expected) {
  if (actual.size() != expected.size()) return kInfinity;
  double difference = 0;
  double norm = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    difference += (actual[i] - expected[i]) * (actual[i] - expected[i]);
    norm += expected[i] * expected[i];
  }
  return std::sqrt(difference / norm);
}

}  // namespace rankbench
