#pragma once

#include <string>
#include <vector>

namespace rankbench {

/// The distinct hosts of these ranks, in order. `hosts` is by rank.
std::vector<std::string> hosts_of(const std::vector<int>& ranks, const std::vector<std::string>& hosts);

/// "rank 3 on n1", "ranks 0-15 on n1, n2", cut short when there are many hosts.
std::string locate_ranks(const std::vector<int>& ranks, const std::vector<std::string>& hosts);

}  // namespace rankbench
