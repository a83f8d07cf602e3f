#pragma once

#include "kernels/device/device.hpp"
#include "kernels/health/health_watch.hpp"
#include "launcher/job.hpp"
#include "launcher/recorder.hpp"
#include "ranks/placement.hpp"
#include "suites/runner/runner.hpp"

namespace rankbench {

enum class Inventory { kSkip, kTake };

struct PlacedRank {
  Placement placement;
  std::vector<int> node_of_rank;
  std::unique_ptr<Device> device;
  RankInfo own;
  std::vector<RankInfo> ranks;       // on rank 0
  std::vector<std::string> notices;  // on rank 0, which has printed them
};

PlacedRank set_up_ranks(const Job& job, Inventory inventory = Inventory::kSkip);

/// A run in progress. Every rank holds one, and makes the same calls but for those that say rank 0.
class Measurement {
 public:
  /// Places the ranks.
  Measurement(const Job& job, RunOptions options, Inventory inventory = Inventory::kSkip);

  [[nodiscard]] Bench& bench() { return bench_; }
  [[nodiscard]] const PlacedRank& placed() const { return placed_; }

  /// Starts the journal. `amend` may add to its first line, on rank 0.
  void start(int planned_cases, Reporting reporting = {}, const std::function<void(Run&)>& amend = {});

  void run(Suite& suite, const std::vector<Case>& cases);

  std::vector<Record> run_side_by_side(const Suite& suite, const std::vector<Case>& cases, bool is_kept) {
    return runner_->run_side_by_side(suite, cases, is_kept);
  }

  /// On rank 0.
  [[nodiscard]] const Run& so_far() const { return recorder_->so_far(); }

  /// Saves and prints the run. Returns the exit code, on rank 0.
  int finish();

 private:
  [[nodiscard]] Run start_of_run(int planned_cases) const;
  void stop_if_unsaved(const std::function<void()>& write) const;
  void read_health(const std::string& during = "");

  const Job& job_;
  RunOptions options_;
  Inventory inventory_;
  PlacedRank placed_;
  Teams teams_;
  Bench bench_;
  std::shared_ptr<Recorder> recorder_;
  std::optional<Runner> runner_;
  std::optional<health::HealthWatch> watch_;
};

/// The whole of a measuring command: plans, runs, saves and reports. `only_suites` overrides --suite.
int measure(const Job& job, const std::vector<std::string>& only_suites = {});

}  // namespace rankbench
