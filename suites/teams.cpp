#include "suites/teams.hpp"

#include <algorithm>
#include <set>

#include "ranks/placement.hpp"

namespace rankbench {
namespace {

std::vector<int> team_of(int rank, const std::vector<int>& node_of_rank, int size) {
  const std::vector<std::vector<int>> teams = form_teams(node_of_rank, size);
  return *std::find_if(teams.begin(), teams.end(), [&](const std::vector<int>& team) {
    return std::binary_search(team.begin(), team.end(), rank);
  });
}

int count_nodes(const std::vector<int>& ranks, const std::vector<int>& node_of_rank) {
  std::set<int> nodes;
  for (const int rank : ranks) nodes.insert(node_of_rank[rank]);
  return static_cast<int>(nodes.size());
}

}  // namespace

Team::Team(const Group& world, const std::vector<int>& node_of_rank, int size, Device& device)
    : device_(device),
      ranks_(team_of(world.rank(), node_of_rank, size)),
      nodes_(count_nodes(ranks_, node_of_rank)),
      group_(world.split(ranks_.front())) {}

Communicator& Team::communicator() {
  if (!communicator_) communicator_ = open_communicator(group_, device_);
  return *communicator_;
}

}  // namespace rankbench
