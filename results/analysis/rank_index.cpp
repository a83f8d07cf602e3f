#include "results/analysis/rank_index.hpp"

#include <fmt/format.h>

#include <set>

#include "core/text.hpp"

namespace rankbench {

RankIndex::RankIndex(const std::vector<RankInfo>& ranks) {
  for (const RankInfo& rank : ranks) ranks_[rank.rank] = &rank;
}

const RankInfo& RankIndex::operator[](int rank) const {
  static const RankInfo kUnknown{.host = "an unknown host"};
  const auto found = ranks_.find(rank);
  return found != ranks_.end() ? *found->second : kUnknown;
}

std::vector<std::string> RankIndex::hosts_of(const std::vector<int>& ranks) const {
  std::vector<std::string> hosts;
  std::set<std::string_view> seen;
  for (const int rank : ranks) {
    if (const std::string& host = (*this)[rank].host; seen.insert(host).second) hosts.push_back(host);
  }
  return hosts;
}

std::string RankIndex::locate(const std::vector<int>& ranks) const {
  const std::vector<std::string> hosts = hosts_of(ranks);
  return fmt::format("{} on {}", describe_ranks(ranks),
                     hosts.size() == 1 ? hosts.front() : counted(hosts.size(), "host"));
}

}  // namespace rankbench
