#pragma once

#include <map>

#include "collectives/communicator.hpp"

namespace rankbench {

/// The ranks that run one case together.
class Team {
 public:
  /// Every rank of `world` must call this, each getting the team that it is in.
  Team(const Group& world, const std::vector<int>& node_of_rank, int size, Device& device);

  [[nodiscard]] const Group& group() const { return group_; }
  [[nodiscard]] const std::vector<int>& ranks() const { return ranks_; }
  [[nodiscard]] int nodes() const { return nodes_; }

  /// Opened at first use, which all members must make together.
  Communicator& communicator();

 private:
  Device& device_;
  std::vector<int> ranks_;
  int nodes_;
  Group group_;
  std::unique_ptr<Communicator> communicator_;
};

/// Keeps teams for the whole run, since starting NCCL takes seconds.
class Teams {
 public:
  Teams(Group world, std::vector<int> node_of_rank, Device& device)
      : world_(std::move(world)), node_of_rank_(std::move(node_of_rank)), device_(device) {}

  /// Every rank must call it. A rank that is left over gets a smaller team.
  Team& of_size(int size) { return teams_.try_emplace(size, world_, node_of_rank_, size, device_).first->second; }

 private:
  Group world_;
  std::vector<int> node_of_rank_;
  Device& device_;
  std::map<int, Team> teams_;
};

}  // namespace rankbench
