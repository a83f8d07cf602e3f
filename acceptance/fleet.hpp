// Which ranks are on which node. It points into the ranks that it is made from.
#pragma once

#include <set>
#include <unordered_map>
#include <vector>

#include "results/schema/rank_info.hpp"

namespace rankbench::acceptance {

using Ranks = std::vector<int>;

constexpr const char* kSlurmNodeName = "SLURMD_NODENAME";

class Fleet {
 public:
  explicit Fleet(const std::vector<RankInfo>& ranks);

  /// Throws UsageError for a rank that the run does not list.
  [[nodiscard]] const RankInfo& operator[](int rank) const { return *place(rank).info; }
  [[nodiscard]] bool has(int rank) const { return places_.contains(rank); }
  [[nodiscard]] int node_of(int rank) const { return place(rank).node; }

  /// Its place within its node. Ranks in the same place on different nodes share a rail of the network.
  [[nodiscard]] int rail_of(int rank) const { return place(rank).rail; }

  [[nodiscard]] const std::vector<Ranks>& nodes() const { return nodes_; }
  [[nodiscard]] size_t size() const { return places_.size(); }

  /// One list for each node that has any of them, in the nodes' order.
  [[nodiscard]] std::vector<Ranks> by_node(const Ranks& ranks) const;
  [[nodiscard]] int count_nodes(const Ranks& ranks) const;
  [[nodiscard]] std::vector<std::string> hosts_of(const Ranks& ranks) const;

  /// Whether they are on several nodes of one NVLink domain, so that NCCL uses no network adapter between them.
  [[nodiscard]] bool is_one_domain(const Ranks& ranks) const;
  [[nodiscard]] bool has_several_domains() const;

  /// What Slurm calls those hosts, where the run says; it refuses any other name.
  [[nodiscard]] std::vector<std::string> slurm_names_of(const Ranks& ranks) const;

 private:
  struct Place {
    const RankInfo* info;
    int node;
    int rail;
  };

  [[nodiscard]] const Place& place(int rank) const;

  std::unordered_map<int, Place> places_;
  std::vector<Ranks> nodes_;
};

/// Its NVLink domain, or "" if it has none or NCCL was told to leave it unused.
const std::string& nvlink_domain_of(const RankInfo& rank);

/// All their ranks, in rising order.
Ranks joined(const std::vector<Ranks>& groups);

bool touches(const Ranks& ranks, const std::set<int>& others);

}  // namespace rankbench::acceptance
