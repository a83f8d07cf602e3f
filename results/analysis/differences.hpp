// Where ranks that should be alike are not.
#pragma once

#include <string>
#include <vector>

#include "results/schema/rank_info.hpp"

namespace rankbench {

struct Difference {
  std::string what;  // a library, a variable or a key of the inventory
  std::string value;
  std::vector<int> ranks;  // that have `value`
  std::string usual;       // what most ranks have; in a tie, what the lowest of them has
  bool tied = false;       // as many ranks have `value` as have `usual`
};

/// One for each value that is not the usual one, among libraries, NCCL_* settings and inventories. What is unknown
/// of a rank is no difference; a setting that it is known to lack is "unset".
std::vector<Difference> find_differences(const std::vector<RankInfo>& ranks);

}  // namespace rankbench
