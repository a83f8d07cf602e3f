#include "ranks/host_list.hpp"

#include <fmt/format.h>

#include <set>

#include "core/text.hpp"

namespace rankbench {

std::vector<std::string> hosts_of(const std::vector<int>& ranks, const std::vector<std::string>& hosts) {
  std::set<std::string> seen;
  std::vector<std::string> names;
  for (const int rank : ranks) {
    if (seen.insert(hosts.at(rank)).second) names.push_back(hosts[rank]);
  }
  return names;
}

std::string locate_ranks(const std::vector<int>& ranks, const std::vector<std::string>& hosts) {
  constexpr size_t kMostHosts = 4;
  std::vector<std::string> names = hosts_of(ranks, hosts);
  const size_t left_out = names.size() - std::min(names.size(), kMostHosts);
  names.resize(names.size() - left_out);
  return fmt::format("{} on {}{}", describe_ranks(ranks), join(names, ", "),
                     left_out > 0 ? " and " + counted(left_out, "other host") : "");
}

}  // namespace rankbench
