#pragma once

#include <optional>
#include <vector>

namespace rankbench {

/// Values over a soak of any length, kept as the means of equal stretches of it.
class Series {
 public:
  static constexpr int kMostStretches = 60;

  Series(double seconds, int stretches) : step_(seconds / stretches), stretches_(stretches) {}

  /// What comes after the end counts for the last stretch.
  void add(double time, double value);

  [[nodiscard]] double step() const { return step_; }

  /// Empty where nothing was added.
  [[nodiscard]] std::vector<std::optional<double>> means() const;

  /// The means that there are.
  [[nodiscard]] std::vector<double> values() const;

 private:
  struct Stretch {
    double sum = 0;
    double count = 0;
  };

  double step_;
  std::vector<Stretch> stretches_;
};

}  // namespace rankbench
