// The rates of an earlier run, to hold a later one to.
#pragma once

#include "acceptance/noise.hpp"

namespace rankbench::acceptance {

class Baseline {
 public:
  Baseline() = default;
  Baseline(std::string name, const Run& run, const Criteria& criteria);

  /// Empty if there is no baseline.
  [[nodiscard]] const std::string& name() const { return name_; }

  /// Throws UsageError unless it has one of these cases on the model of one of these ranks.
  void require_overlap(const std::vector<RankInfo>& ranks, const std::vector<std::string>& cases) const;

  [[nodiscard]] std::optional<Reference> of(const Peers& peers) const;

  /// At the rate of the same GPUs, where the baseline has them.
  [[nodiscard]] std::optional<Reference> of(const Peers& peers, const Subject& subject, const Fleet& fleet) const;

 private:
  using Key = std::tuple<std::string, std::string, std::string, int, int>;  // case, model, provider, shape

  struct Rates {
    Reference usual;
    std::map<std::string, double> by_seats;
  };

  static Key key_of(const Peers& peers);

  std::string name_;
  std::map<Key, Rates> rates_;
};

/// What a run is held to.
struct Standards {
  Criteria criteria;
  Baseline baseline;
};

}  // namespace rankbench::acceptance
