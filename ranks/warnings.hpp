#pragma once

#include <string>
#include <vector>

#include "results/rank_info.hpp"

namespace rankbench {

/// What may spoil a run without stopping it, each with its fix: ranks that differ, and bad CPU binding. `ranks` is the
/// whole job, in order.
std::vector<std::string> warnings_of(const std::vector<RankInfo>& ranks);

}  // namespace rankbench
