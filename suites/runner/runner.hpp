// Running cases on all ranks at once.
#pragma once

#include "suites/runner/plan.hpp"
#include "suites/runner/suite.hpp"

namespace rankbench {

/// Takes one case through its phases on this rank: build, check, warm up, time. All ranks of the job start each phase
/// together. A rank that has failed keeps step without working, and its whole team fails with it.
class CaseRun {
 public:
  /// `drill` is the fault to act out in this case, on the rank that the options name.
  CaseRun(Bench& bench, const Suite& suite, const Case& item, Drill::Kind drill);

  /// Called on all ranks together, now and then in a case that goes by the clock. A rank that has failed has no record.
  using Progress = std::function<void(const std::optional<Record>& so_far, double seconds)>;

  /// The team's record, for one member to report, or this rank's own. `ceiling` is this device's read bandwidth, or 0.
  Record run(double ceiling, const Progress& progress = {});

  [[nodiscard]] bool reports() const { return takes_part_ && (speaks_for_itself_ || team_.group().rank() == 0); }

 private:
  [[nodiscard]] bool is_working() const { return record_.status == Status::kOk; }
  [[nodiscard]] bool is_struck_by(Drill::Kind kind) const;
  void fail(Status status, const std::string& reason);
  void fail_unless_passed(const Check& result, const std::string& when);
  void phase(const char* name, const std::function<void()>& step, Team::Step kind = Team::Step::kCommunicates);

  void check();
  double typical_seconds(const char* phase_name, int samples);
  void warm_up();
  double delay_of_drill();
  void measure(double ceiling);
  void endure(double seconds, const Progress& progress);
  void summarize_samples(double ceiling);
  void drop_unusable_times();

  Bench& bench_;
  const Suite& suite_;
  const Case& item_;
  Drill::Kind drill_;
  Team& team_;
  bool takes_part_;
  bool speaks_for_itself_ = false;
  Record record_;
  Work work_;
  Stopwatch stopwatch_;
  std::unique_ptr<Workload> workload_;
};

/// Called on rank 0 only, but for the last.
struct RunObserver {
  std::function<void(const Case& item)> case_starting;
  std::function<void(std::vector<Record> records, double seconds, double planned_seconds)> case_progressed;
  std::function<void(std::vector<Record> records)> case_finished;
  std::function<void(const Case& item)> case_pausing;  // on all ranks together, before `case_progressed`
};

/// Runs cases on all ranks at once, gathering each one's records to rank 0 as JSON when it ends.
class Runner {
 public:
  /// `planned_cases` tells a drill whether there will be a second.
  Runner(Bench& bench, int planned_cases, RunObserver observer)
      : bench_(bench), planned_cases_(planned_cases), observer_(std::move(observer)) {}

  void run(Suite& suite, const std::vector<Case>& cases);

  /// Each case on its own one group, all at once. Every rank gets their records, in the order of the cases. Unless they
  /// are kept, no observer hears of them and no drill strikes them.
  std::vector<Record> run_side_by_side(const Suite& suite, std::vector<Case> cases, bool is_kept);

 private:
  void measure_missing(const char* yardstick, bool Case::*wanted, const std::vector<Case>& cases);
  [[nodiscard]] double rate_of(const char* yardstick) const;
  [[nodiscard]] Drill::Kind present_drill(const Case& item) const;

  Bench& bench_;
  int planned_cases_;
  RunObserver observer_;
  int number_ = 0;
  std::map<std::string, double> rates_;  // of the cases that others are shown against; 0 if one failed
};

}  // namespace rankbench
