// The rates of an earlier run, to hold a later one to.
#pragma once

#include "acceptance/judge/limits.hpp"

namespace rankbench::acceptance {

class Baseline {
 public:
  struct Rates {
    Reference usual;
    std::map<std::string, double> by_places;

    /// That of the GPUs in the same places, where the baseline has them, and otherwise the median.
    [[nodiscard]] double of(const Ranks& ranks, const Fleet& fleet) const;
  };

  Baseline() = default;
  Baseline(std::string name, const Run& run, const Criteria& criteria);

  /// Empty if there is no baseline.
  [[nodiscard]] const std::string& name() const { return name_; }

  /// Throws UsageError unless it has one of these cases on the model of one of these ranks.
  void require_overlap(const std::vector<RankInfo>& ranks, const std::vector<std::string>& cases) const;

  /// Null if it lacks the case. A large group that has lost or gained a few nodes still has one.
  [[nodiscard]] const Rates* of(const Cohort& cohort) const;

 private:
  std::string name_;
  std::map<std::string, std::map<Series, Rates>> rates_;  // by case
};

/// What a run is held to.
struct Standards {
  Criteria criteria;
  Baseline baseline;
  double line_rate = 0;  // a GPU's in bytes a second, where --expect-network gives it
};

}  // namespace rankbench::acceptance
