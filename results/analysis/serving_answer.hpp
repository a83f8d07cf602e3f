// Which arm serves the most for each GPU within the latency limits.
#pragma once

#include "results/schema/run.hpp"

namespace rankbench {

/// Fewer requests have no 99th percentile but their worst.
constexpr int kRequestsForP99 = 100;

/// At the 99th percentile over requests, in seconds; 0 for none.
struct LatencyLimits {
  double tpot = 0;
  double ttft = 0;

  [[nodiscard]] bool any() const { return tpot > 0 || ttft > 0; }
  [[nodiscard]] double share_of_tpot(double seconds) const { return tpot > 0 ? seconds / tpot : 0; }
  [[nodiscard]] double share_of_ttft(double seconds) const { return ttft > 0 ? seconds / ttft : 0; }

  bool operator==(const LatencyLimits&) const = default;
};

/// One arm's timed case at one concurrency.
struct ServingPoint {
  const Record* record;
  int concurrency;
  double rate;        // output tokens a second for each GPU
  double tpot_share;  // of its limit
  double ttft_share;

  /// Empty unless it was timed.
  static std::optional<ServingPoint> of(const Record& record);

  [[nodiscard]] double share() const { return std::max(tpot_share, ttft_share); }
  [[nodiscard]] bool meets_limits() const { return share() <= 1; }
  [[nodiscard]] const char* tighter_limit() const { return tpot_share >= ttft_share ? "tpot" : "ttft"; }
  [[nodiscard]] double metric(Metric which) const { return record->metric(which).value_or(0); }
};

struct ServingArm {
  std::string arm;
  Basis basis = Basis::kMeasured;
  std::vector<ServingPoint> points;  // by concurrency
  std::optional<ServingPoint> best;  // within the limits: the most in flight after a search, or else the highest rate
  /// What keeps `best` from a higher concurrency: "tpot", "ttft", "memory" or "batch". None if that was not found.
  std::optional<std::string> binding_limit;
  std::string why_untimed;  // of its first case that ran and has no time
  int untimed_concurrency = 0;
};

struct ServingAnswer {
  std::string model;
  int64_t input = 0;
  int64_t output = 0;
  int64_t chunk = 0;
  bool is_listed = false;  // those lengths are the means of a file's
  LatencyLimits limits;
  std::vector<ServingArm> arms;  // the best first
  bool has_winner = false;       // which is then the first
  std::optional<double> gap;     // the first's rate over the second's, less 1
  std::string sentence;
};

/// One answer for each model, traffic and limits. The answers point into `run`.
std::vector<ServingAnswer> answer_serving(const Run& run);

}  // namespace rankbench
