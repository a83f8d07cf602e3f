#include "suites/runner/teams.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "ranks/placement.hpp"

namespace rankbench {

std::vector<int> group_of(int rank, const Grouping& groups) {
  const auto found = std::find_if(groups.begin(), groups.end(), [&](const std::vector<int>& group) {
    return std::find(group.begin(), group.end(), rank) != group.end();
  });
  std::vector<int> ranks = found != groups.end() ? *found : std::vector<int>{};
  std::sort(ranks.begin(), ranks.end());
  return ranks;
}

std::unique_ptr<Team> Teams::form(const Grouping& groups) const {
  std::vector<int> ranks = group_of(world_.rank(), groups);
  if (ranks.empty()) ranks = {world_.rank()};
  std::set<int> nodes;
  for (const int rank : ranks) nodes.insert(node_of_rank_[rank]);
  const auto slice = std::find_if(ranks.begin(), ranks.end(), [&](int rank) {
    return std::binary_search(mig_ranks_.begin(), mig_ranks_.end(), rank);
  });
  const bool has_slice = ranks.size() > 1 && slice != ranks.end();
  PeerSetting peers = peers_;
  peers.nodes = static_cast<int>(nodes.size());
  return std::make_unique<Team>(
      world_.split(ranks.front()), ranks, std::move(peers),
      has_slice ? fmt::format("rank {} has a MIG slice, which NCCL cannot connect", *slice) : "", device_);
}

Team& Teams::of_size(int size) {
  std::unique_ptr<Team>& team = by_size_[size];
  if (!team) team = form(form_teams(node_of_rank_, size));
  return *team;
}

Team& Teams::of_groups(const Grouping& groups) {
  if (!of_last_groups_ || groups != last_groups_) {
    of_last_groups_.reset();
    of_last_groups_ = form(groups);
    last_groups_ = groups;
  }
  return *of_last_groups_;
}

}  // namespace rankbench
