// What a GPU says of itself while it is soaked.
#pragma once

#include "kernels/health/gpu_monitor.hpp"
#include "ranks/faults/ticker.hpp"
#include "results/schema/record.hpp"
#include "suites/runner/series.hpp"

namespace rankbench {

/// Turns readings into a record's metrics and series, in bounded memory. What was never read is left out.
class TelemetryLog {
 public:
  explicit TelemetryLog(double seconds);

  /// A reading stands for the time since the one before it.
  void add(double time, const health::Reading& reading);
  void add_errors(const health::ErrorCounts& before, const health::ErrorCounts& after);
  void describe(Record& record) const;

 private:
  void add_to_series(const std::string& name, double time, std::optional<double> value);

  Series blank_;
  double previous_time_ = 0;
  std::map<std::string, Series> series_;
  std::map<std::string, double> metrics_;
};

/// Reads a GPU ten times a second, from a thread of its own, for as long as it lives.
class Telemetry {
 public:
  Telemetry(const std::string& gpu_uuid, double seconds);

  /// With all that was read so far.
  void describe(Record& record);

 private:
  health::Monitoring nvml_;
  health::ErrorCounts errors_before_;
  std::mutex mutex_;  // for the log
  TelemetryLog log_;
  std::optional<Ticker> ticker_;  // last, since it uses the rest
};

}  // namespace rankbench
