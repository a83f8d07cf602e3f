// Copies from one GPU straight into another's memory, for every ordered pair of a node.
#include "suites/fabric/p2p.hpp"

#include <algorithm>

#include "core/errors.hpp"
#include "core/units.hpp"
#include "kernels/peer/peer_memory.hpp"
#include "suites/fabric/peer_copy.hpp"

namespace rankbench {
namespace {

constexpr const char* kOneGpu = "there is no second GPU with a rank on this node";

/// Each case that can run, for each round. A rank that is alone on its node is told so in the first.
std::vector<Case> for_each_pair(const std::vector<Case>& kinds, const Bench& bench) {
  const std::vector<int>& node_of_rank = bench.teams.node_of_rank();
  std::vector<Grouping> rounds = p2p_rounds(node_of_rank);
  if (!bench.machine.on_gpus) return kinds;
  if (rounds.empty()) rounds.emplace_back();
  std::map<int, int> ranks_on;
  for (const int node : node_of_rank) ++ranks_on[node];
  for (int rank = 0; rank < std::ssize(node_of_rank); ++rank) {
    if (ranks_on[node_of_rank[rank]] == 1) rounds.front().push_back({rank});
  }
  std::vector<Case> cases;
  for (const Grouping& round : rounds) {
    const std::vector<int> pair = group_of(bench.world.rank(), round);
    for (Case item : kinds) {
      item.groups = round;
      if (pair.size() == 1) item.skip_reason = kOneGpu;
      if (pair.size() == 2) {
        const int source = std::get<bool>(item.params.values.at("reverse")) ? 1 : 0;
        item.params.values["source"] = int64_t{pair[source]};
        item.params.values["destination"] = int64_t{pair[1 - source]};
      }
      cases.push_back(std::move(item));
    }
  }
  return cases;
}

class PeerSuite final : public Suite {
 public:
  [[nodiscard]] std::string name() const override { return "p2p"; }
  [[nodiscard]] std::string description() const override {
    return "GPU-to-GPU copies for each pair of a node, from its lower rank and in reverse";
  }

  [[nodiscard]] bool must_be_named() const override { return true; }

  [[nodiscard]] std::vector<Case> cases(const RunOptions& /*options*/, const Machine& machine) const override {
    std::vector<Case> cases;
    for (const auto& [kind, bytes] : {std::pair{"bandwidth", 256 * kMiB}, {"latency", 16}}) {
      for (const bool reverse : {false, true}) {
        cases.push_back({.name = std::string("p2p/") + kind + (reverse ? "/reverse" : ""),
                         .params = {{{"kind", kind}, {"bytes", bytes}, {"reverse", reverse}}},
                         .wants_ceiling = false,
                         .skip_reason = machine.on_gpus ? "" : "peer copies are between GPUs",
                         .in_main_job = false,
                         .uses_communicator = false});
      }
    }
    return cases;
  }

  /// The pairs are known only now.
  void vet(std::vector<Case>& selected, const Bench& bench) const override {
    selected = for_each_pair(selected, bench);
  }

  void set_up(const std::vector<Case>& /*selected*/, Bench& bench) override {
    if (uuids_.empty()) uuids_ = bench.world.all_gather(bench.device.info().uuid);
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& team) const override {
    if (team.ranks().size() != 2) throw Unsupported(kOneGpu);
    const bool sends = item.params.integer("source") == bench.world.rank();
    const std::string obstacle =
        sends ? obstacle_to_peer(bench.device.info(), uuids_.at(item.params.integer("destination"))) : "";
    if (!obstacle.empty()) throw Unsupported(obstacle);
    return peer_copy(item.params, bench, team);
  }

 private:
  std::vector<std::string> uuids_;  // by rank
};

}  // namespace

std::vector<Grouping> p2p_rounds(const std::vector<int>& node_of_rank) {
  std::map<int, std::vector<int>> nodes;
  for (int rank = 0; rank < std::ssize(node_of_rank); ++rank) nodes[node_of_rank[rank]].push_back(rank);
  std::vector<Grouping> rounds;
  for (const auto& [node, ranks] : nodes) {
    size_t round = 0;
    for (size_t first = 0; first < ranks.size(); ++first) {
      for (size_t second = first + 1; second < ranks.size(); ++second, ++round) {
        if (round == rounds.size()) rounds.emplace_back();
        rounds[round].push_back({ranks[first], ranks[second]});
      }
    }
  }
  return rounds;
}

std::vector<Case> p2p_cases(const Bench& bench) {
  return for_each_pair(PeerSuite().cases(bench.options, bench.machine), bench);
}

std::unique_ptr<Suite> p2p_suite() { return std::make_unique<PeerSuite>(); }

}  // namespace rankbench
