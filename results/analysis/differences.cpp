#include "results/analysis/differences.hpp"

#include <algorithm>
#include <array>
#include <set>

namespace rankbench {
namespace {

bool is_shared_setting(const std::string& name) {
  // These name a host or a rank's own file, and are meant to differ.
  constexpr std::array kOwn{"NCCL_HOSTID", "NCCL_DEBUG_FILE", "NCCL_TOPO_DUMP_FILE", "NCCL_GRAPH_DUMP_FILE"};
  return name.starts_with("NCCL_") && std::find(kOwn.begin(), kOwn.end(), name) == kOwn.end();
}

/// Where a rank lacks one of NCCL's settings that is a value too, unless its environment was not recorded.
std::map<std::string, std::map<std::string, std::vector<int>>> holders_of(const std::vector<RankInfo>& ranks) {
  std::set<std::string> settings;
  for (const RankInfo& rank : ranks) {
    for (const auto& [name, value] : rank.environment) {
      if (is_shared_setting(name)) settings.insert(name);
    }
  }
  std::map<std::string, std::map<std::string, std::vector<int>>> holders;
  for (const RankInfo& rank : ranks) {
    for (const Labels* labels : {&rank.libraries, &rank.inventory}) {
      for (const auto& [key, value] : *labels) holders[key][value].push_back(rank.rank);
    }
    if (rank.is_from_log() && rank.environment.empty()) continue;
    for (const std::string& name : settings)
      holders[name][rank.environment.contains(name) ? rank.environment.at(name) : "unset"].push_back(rank.rank);
  }
  holders.erase(kNvlinkDomain);  // It says where a GPU is, not what it is.
  return holders;
}

}  // namespace

std::vector<Difference> find_differences(const std::vector<RankInfo>& ranks) {
  std::vector<Difference> differences;
  for (const auto& [key, ranks_by_value] : holders_of(ranks)) {
    const auto usual = std::ranges::max_element(
        ranks_by_value, {}, [](const auto& entry) { return std::pair(entry.second.size(), -entry.second.front()); });
    for (const auto& [value, holders] : ranks_by_value) {
      if (value == usual->first) continue;
      differences.push_back({key, value, holders, usual->first, holders.size() == usual->second.size()});
    }
  }
  return differences;
}

}  // namespace rankbench
