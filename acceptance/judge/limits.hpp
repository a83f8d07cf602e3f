// Where the limits come from: floors, the line rate, and references with their noise.
#pragma once

#include "acceptance/judge/evidence.hpp"

namespace rankbench::acceptance {

struct Reference {
  double rate = 0;
  double spread = 0;  // a standard deviation between peers, as a fraction of the rate
  size_t count = 0;
  bool has_slower_routes = false;  // healthy paths between nodes lie well under the rate
};

/// The median of at least one rate. Of two middle ones it is the higher, since faults only make things slower.
Reference reference_of(std::vector<double> rates, const Cohort& cohort, const Criteria& criteria);

/// `levels` under the reference, or further where its scatter would explain that much.
Limit limit_under(const Reference& reference, Levels levels, Rule rule, std::string_view what, const Cohort& cohort,
                  const Criteria& criteria);

/// The criteria's levels for peers, widened where there are few: `count` GPUs, groups or, across nodes, nodes.
Levels levels_among(size_t count, const Criteria& criteria);

/// Good, doubtful or slow, for evidence that is timed.
Assessment assess(const Evidence& evidence, const Limit& limit);

/// Each GPU's line rate in bytes a second, worked out when it is first asked for.
class LineRates {
 public:
  /// `stated` is that of --expect-network, or 0.
  LineRates(const Fleet& fleet, const Criteria& criteria, double stated);

  /// The least of these GPUs'; 0 if one is unknown.
  [[nodiscard]] double of(const Ranks& ranks) const;

  /// The most that a node has of this rank's model, since a job may leave some without a rank.
  [[nodiscard]] int gpus_on_node(const RankInfo& rank) const { return gpus_by_model_.at(rank.device.name); }

 private:
  const Fleet& fleet_;
  const Criteria& criteria_;
  double stated_;
  std::map<std::string_view, int> gpus_by_model_;
  mutable std::unordered_map<int, double> rates_;
};

/// The absolute figures of one cohort.
class Floors {
 public:
  Floors(const Cohort& cohort, const Fleet& fleet, const Criteria& criteria, const LineRates& line_rates);

  /// The first that applies and, if that is the user's and only warns, the next that fails.
  [[nodiscard]] std::vector<Limit> of(const Evidence& evidence) const;

 private:
  const Cohort& cohort_;
  const Fleet& fleet_;
  const Criteria& criteria_;
  const LineRates& line_rates_;
  std::vector<const Floor*> fitting_;
};

/// Those of the criteria that fit the cohort.
std::vector<const Floor*> floors_for(const Cohort& cohort, const Criteria& criteria);

}  // namespace rankbench::acceptance
