#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace rankbench {

/// How a result was checked, and how far off it was.
struct Check {
  std::string method;
  double relative_error = 0;
  double bound = 0;
  std::string worst;  // where the largest error is, in words

  /// Written so that NaN fails.
  [[nodiscard]] bool passed() const { return relative_error <= bound; }
};

/// Collects the largest error among many compared values. A NaN, or no value at all, fails.
class Comparison {
 public:
  Comparison(std::string method, double bound);

  /// The error is |actual - expected|, less the `rounding` that the output type is allowed, over `scale`.
  void add(std::string_view what, int64_t index, double actual, double expected, double scale, double rounding = 0);

  /// The error is the norm of the difference over the norm of `expected`.
  void add_vector(std::string_view what, std::span<const double> actual, std::span<const double> expected);

  /// Fails if the two are more than `most_ulps` floats apart, or if either is NaN.
  void require_bits(std::string_view what, int64_t index, float actual, float expected, int most_ulps = 0);

  /// A condition that has no size: if it does not hold, the check fails.
  void require(bool holds, std::string_view otherwise);

  [[nodiscard]] Check result() const;

 private:
  bool is_new_worst(double error);

  Check check_;
  bool compared_any_ = false;
};

/// The norm of the difference over the norm of `expected`; infinite if the sizes differ.
double relative_distance(std::span<const double> actual, std::span<const double> expected);

}  // namespace rankbench
