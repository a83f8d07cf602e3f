#pragma once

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

}  // namespace rankbench
