#pragma once

#include <map>

#include "suites/runner/team.hpp"

namespace rankbench {

/// Disjoint lists of ranks.
using Grouping = std::vector<std::vector<int>>;

/// Keeps teams, since starting NCCL takes seconds. Every rank must make each call, and gets the team that it is in.
class Teams {
 public:
  /// `mig_ranks` are in order. Each team sets the `nodes` of its own copy of `peers`.
  Teams(Group world, std::vector<int> node_of_rank, Device& device, std::vector<int> mig_ranks = {},
        PeerSetting peers = {})
      : world_(std::move(world)),
        node_of_rank_(std::move(node_of_rank)),
        mig_ranks_(std::move(mig_ranks)),
        peers_(std::move(peers)),
        device_(device) {}

  /// Kept for the whole run. A rank that is left over gets a smaller team.
  Team& of_size(int size);

  /// Kept until other groups are asked for. A rank that is in none is alone.
  Team& of_groups(const Grouping& groups);

  /// Each rank's node, named by its lowest rank.
  [[nodiscard]] const std::vector<int>& node_of_rank() const { return node_of_rank_; }

 private:
  [[nodiscard]] std::unique_ptr<Team> form(const Grouping& groups) const;

  Group world_;
  std::vector<int> node_of_rank_;
  std::vector<int> mig_ranks_;
  PeerSetting peers_;
  Device& device_;
  std::map<int, std::unique_ptr<Team>> by_size_;
  Grouping last_groups_;
  std::unique_ptr<Team> of_last_groups_;
};

/// The group that holds `rank`, in order; empty if none does.
std::vector<int> group_of(int rank, const Grouping& groups);

}  // namespace rankbench
