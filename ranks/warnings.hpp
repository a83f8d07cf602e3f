#pragma once

#include <optional>
#include <string>
#include <vector>

#include "results/schema/rank_info.hpp"

namespace rankbench {

/// What may spoil a run without stopping it, each with its fix: ranks that differ, bad CPU binding and old kernels.
/// `ranks` is the whole job, in order.
std::vector<std::string> warnings_of(const std::vector<RankInfo>& ranks);

/// A build on a machine without the GPU may hold only an older one's code, which still runs.
std::optional<std::string> warning_of_old_kernels(const std::vector<RankInfo>& ranks);

}  // namespace rankbench
