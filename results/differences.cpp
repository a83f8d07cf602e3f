#include "results/differences.hpp"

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

Labels compared_labels(const RankInfo& rank) {
  Labels labels = rank.libraries;
  labels.insert(rank.inventory.begin(), rank.inventory.end());
  for (const auto& [name, value] : rank.environment) {
    if (is_shared_setting(name)) labels.emplace(name, value);
  }
  return labels;
}

}  // namespace

std::vector<Difference> find_differences(const std::vector<RankInfo>& ranks) {
  std::vector<Labels> labels;
  std::set<std::string> keys;
  for (const RankInfo& rank : ranks) {
    for (const auto& [key, value] : labels.emplace_back(compared_labels(rank))) keys.insert(key);
  }
  std::vector<Difference> differences;
  for (const std::string& key : keys) {
    std::map<std::string, std::vector<int>> ranks_by_value;
    for (size_t i = 0; i < ranks.size(); ++i) {
      const auto found = labels[i].find(key);
      ranks_by_value[found != labels[i].end() ? found->second : "unset"].push_back(ranks[i].rank);
    }
    const auto usual = std::max_element(ranks_by_value.begin(), ranks_by_value.end(), [](const auto& a, const auto& b) {
      return std::pair(a.second.size(), -a.second.front()) < std::pair(b.second.size(), -b.second.front());
    });
    for (const auto& [value, holders] : ranks_by_value) {
      if (value == usual->first) continue;
      differences.push_back({key, value, holders, usual->first, holders.size() == usual->second.size()});
    }
  }
  return differences;
}

}  // namespace rankbench
