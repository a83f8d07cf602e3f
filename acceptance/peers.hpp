// A run's records, sorted into what can be compared. Everything here points into the run.
#pragma once

#include <set>

#include "acceptance/fleet.hpp"
#include "results/run.hpp"

namespace rankbench::acceptance {

/// From best to worst. A doubtful result warns, and those after it fail.
enum class Grade { kUntested, kGood, kDoubtful, kSlow, kBroken, kWrong };

struct Assessment {
  Grade grade = Grade::kUntested;
  std::string rule;
  std::optional<double> measured;
  std::optional<double> expected;
  std::string detail;
  bool recovered = false;  // doubtful only for an attempt that a retest did not confirm

  [[nodiscard]] bool fails() const { return grade >= Grade::kSlow; }
  [[nodiscard]] bool is_sound() const { return grade == Grade::kGood || recovered; }
};

/// A param that marks the records of all but the first of several runs.
constexpr const char* kFromLaterRun = "from_later_run";

struct Timing {
  const Record* record = nullptr;
  double rate = 0;
};

/// One rank or group in one case, over all its attempts.
struct Subject {
  Ranks ranks;  // in rising order
  CaseRecords attempts;
  bool at_largest_size = true;  // a collective's speed is judged there alone
  Assessment result;
  Timing first;  // among the attempts that are right and timed
  Timing fastest;

  [[nodiscard]] bool is_timed() const { return first.record != nullptr; }
  [[nodiscard]] bool touches(const std::set<int>& others) const;
};

/// Subjects of one case, provider, device model and group shape.
struct Peers {
  std::string name;
  std::string provider;
  const DeviceInfo* device = nullptr;
  bool mixed_models = false;
  int nodes = 1;
  int size = 1;  // ranks in each
  std::vector<Subject> members;
  Assessment together;    // of their median
  bool compared = false;  // whether any rule on speed applied

  [[nodiscard]] int64_t bytes() const;
};

/// Groups within a node come before those across nodes, and small before large.
std::vector<Peers> sort_into_peers(const Run& run, const Fleet& fleet);

/// In the unit of `rate_dimension`; 0 for a record whose speed says nothing about the hardware.
double rate_of(const Record& record);

}  // namespace rankbench::acceptance
