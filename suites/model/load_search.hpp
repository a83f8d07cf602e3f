// The search for the most requests in flight that meet the latency limits. Latency is nearly linear in their number, so
// a few short pilots find the place, and then whole measurements close in on it.
#pragma once

#include <optional>
#include <vector>

namespace rankbench {

class LoadSearch {
 public:
  struct Probe {
    int concurrency;
    bool is_pilot;
  };

  /// Between 1 and `most`, starting at `first`.
  LoadSearch(int first, int most) : first_(first), most_(most) {}

  /// None once it has ended.
  [[nodiscard]] std::optional<Probe> next() const;

  /// `share` is the larger of the two latencies over its limit; none if the probe failed.
  void note(Probe probe, std::optional<double> share);

 private:
  struct Point {
    int concurrency;
    double share;
  };

  [[nodiscard]] int aim_from(Point point, const std::vector<Point>& line) const;
  [[nodiscard]] std::optional<Probe> next_measurement() const;

  int first_;
  int most_;
  std::vector<Point> pilots_;
  std::optional<Point> passed_;  // the highest that met the limits
  std::optional<Point> missed_;  // the lowest that did not
  std::vector<Point> measured_;
  int between_ = 0;  // measurements that had those two on either side
  std::optional<Probe> failed_;
};

}  // namespace rankbench
