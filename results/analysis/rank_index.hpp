// A run's ranks by number. It points into them.
#pragma once

#include <unordered_map>
#include <vector>

#include "results/schema/rank_info.hpp"

namespace rankbench {

class RankIndex {
 public:
  explicit RankIndex(const std::vector<RankInfo>& ranks);

  /// A rank that the run does not list is on "an unknown host".
  [[nodiscard]] const RankInfo& operator[](int rank) const;

  /// Each once, in the order of the ranks.
  [[nodiscard]] std::vector<std::string> hosts_of(const std::vector<int>& ranks) const;

  /// "rank 3 on n1", "ranks 0-15 on 2 hosts".
  [[nodiscard]] std::string locate(const std::vector<int>& ranks) const;

 private:
  std::unordered_map<int, const RankInfo*> ranks_;
};

}  // namespace rankbench
