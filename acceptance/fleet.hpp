// Which ranks are on which node. It points into the ranks that it is made from.
#pragma once

#include <unordered_map>
#include <vector>

#include "results/rank_info.hpp"

namespace rankbench::acceptance {

using Ranks = std::vector<int>;

constexpr const char* kSlurmNodeName = "SLURMD_NODENAME";

class Fleet {
 public:
  explicit Fleet(const std::vector<RankInfo>& ranks);

  /// Throws UsageError for a rank that the run does not list.
  [[nodiscard]] const RankInfo& operator[](int rank) const { return *seat(rank).info; }
  [[nodiscard]] int node_of(int rank) const { return seat(rank).node; }

  /// Its place within its node. Ranks in the same place on different nodes share a rail of the network.
  [[nodiscard]] int rail_of(int rank) const { return seat(rank).rail; }

  [[nodiscard]] const std::vector<Ranks>& nodes() const { return nodes_; }
  [[nodiscard]] size_t size() const { return seats_.size(); }

  /// One list for each node that has any of them, in the nodes' order.
  [[nodiscard]] std::vector<Ranks> by_node(const Ranks& ranks) const;
  [[nodiscard]] int count_nodes(const Ranks& ranks) const;
  [[nodiscard]] std::vector<std::string> hosts_of(const Ranks& ranks) const;

  /// What Slurm calls those hosts, where the run says; it refuses any other name.
  [[nodiscard]] std::vector<std::string> slurm_names_of(const Ranks& ranks) const;

 private:
  struct Seat {
    const RankInfo* info;
    int node;
    int rail;
  };

  [[nodiscard]] const Seat& seat(int rank) const;

  std::unordered_map<int, Seat> seats_;
  std::vector<Ranks> nodes_;
};

/// All their ranks, in rising order.
Ranks joined(const std::vector<Ranks>& groups);

}  // namespace rankbench::acceptance
