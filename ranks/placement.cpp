#include "ranks/placement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "core/errors.hpp"
#include "core/text.hpp"

namespace rankbench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankView, host, node, local_rank, gpu_uuids, why_no_gpu, processors)

namespace {

using RanksByNode = std::map<int, std::vector<int>>;

RanksByNode ranks_by_node(const std::vector<RankView>& views) {
  RanksByNode nodes;
  for (int rank = 0; rank < std::ssize(views); ++rank) nodes[views[rank].node].push_back(rank);
  return nodes;
}

/// Ranks whose masks overlap divide the processors between them.
Placement place_on_cpus(const std::vector<RankView>& views) {
  Placement placement{.seats = std::vector<Seat>(views.size())};
  bool crowded = false;
  for (const auto& [node, ranks] : ranks_by_node(views)) {
    std::map<int, int> claims;
    for (const int rank : ranks) {
      for (const int processor : views[rank].processors) ++claims[processor];
    }
    crowded = crowded || claims.size() < ranks.size();
    for (const int rank : ranks) {
      double share = 1e-6;  // so that three thirds make one
      for (const int processor : views[rank].processors) share += 1.0 / claims[processor];
      placement.seats[rank] = {.threads = std::max(1, static_cast<int>(share)),
                               .sharers = static_cast<int>(ranks.size())};
    }
  }
  if (crowded) placement.notices.emplace_back("there are more ranks than processors, so times include waiting for one");
  return placement;
}

std::string working_command(const std::vector<RankView>& views, const PlacementRequest& request) {
  const RanksByNode nodes = ranks_by_node(views);
  size_t gpus_a_node = SIZE_MAX;
  for (const auto& [node, ranks] : nodes) {
    std::set<std::string> gpus;
    for (const int rank : ranks) gpus.insert(views[rank].gpu_uuids.begin(), views[rank].gpu_uuids.end());
    gpus_a_node = std::min(gpus_a_node, gpus.size());
  }
  std::string command = fmt::format("mpirun -np {}", gpus_a_node * nodes.size());
  if (nodes.size() > 1) command += fmt::format(" --map-by ppr:{}:node", gpus_a_node);
  if (request.launcher == Launcher::kSrun) {
    command =
        fmt::format("srun --mpi=pmix -N {0} --ntasks-per-node={1} --gpus-per-node={1}", nodes.size(), gpus_a_node);
  }
  for (const std::string& word : request.command) command += " " + shell_word(word);
  return command;
}

Placement place_on_gpus(const std::vector<RankView>& views, const PlacementRequest& request) {
  Placement placement{.on_gpus = true};
  std::map<std::string, std::vector<int>> ranks_by_gpu;
  for (int rank = 0; rank < std::ssize(views); ++rank) {
    const int index = views[rank].local_rank % static_cast<int>(views[rank].gpu_uuids.size());
    placement.seats.push_back({.gpu_index = index});
    ranks_by_gpu[views[rank].gpu_uuids[index]].push_back(rank);
  }
  for (const auto& [uuid, ranks] : ranks_by_gpu) {
    if (ranks.size() == 1) continue;
    if (!request.share_gpu) {
      throw UsageError(
          fmt::format("{} on {} would share one GPU ({}). Start one rank a GPU with `{}`, or add "
                      "--share-gpu to check results without timing them",
                      describe_ranks(ranks), views[ranks.front()].host, uuid, working_command(views, request)));
    }
    placement.shared = true;
    for (const int rank : ranks) placement.seats[rank].sharers = static_cast<int>(ranks.size());
  }
  if (placement.shared) placement.notices.emplace_back("ranks share a GPU, so results are checked but not timed");
  return placement;
}

}  // namespace

std::string serialize(const RankView& view) {
  std::string bytes;
  nlohmann::json::to_cbor(view, bytes);
  return bytes;
}

RankView deserialize_view(const std::string& bytes) { return nlohmann::json::from_cbor(bytes).get<RankView>(); }

Placement place_ranks(const std::vector<RankView>& views, const PlacementRequest& request) {
  if (request.device == DeviceChoice::kCpu) return place_on_cpus(views);
  std::vector<int> without_gpu;
  for (int rank = 0; rank < std::ssize(views); ++rank) {
    if (views[rank].gpu_uuids.empty()) without_gpu.push_back(rank);
  }
  if (without_gpu.empty()) return place_on_gpus(views, request);

  const RankView& first = views[without_gpu.front()];
  if (without_gpu.size() < views.size()) {
    throw UsageError(
        fmt::format("no GPU for {}, though other ranks have one; on {}, {}. Leave that host out, or run "
                    "everything on CPUs with --device cpu",
                    describe_ranks(without_gpu), first.host, first.why_no_gpu));
  }
  if (request.device == DeviceChoice::kCuda) {
    throw UsageError(fmt::format("--device cuda, but there is no GPU: on {}, {}. Use --device cpu to run on CPUs",
                                 first.host, first.why_no_gpu));
  }
  Placement placement = place_on_cpus(views);
  placement.notices.insert(placement.notices.begin(), fmt::format("falling back to the CPU: {}", first.why_no_gpu));
  return placement;
}

std::vector<std::vector<int>> form_teams(const std::vector<int>& node_of_rank, int size) {
  RanksByNode nodes;
  for (int rank = 0; rank < std::ssize(node_of_rank); ++rank) nodes[node_of_rank[rank]].push_back(rank);
  std::vector<int> order;
  std::vector<int> left_over;
  for (const auto& [node, ranks] : nodes) {
    const auto end_of_teams = ranks.end() - std::ssize(ranks) % size;
    order.insert(order.end(), ranks.begin(), end_of_teams);
    left_over.insert(left_over.end(), end_of_teams, ranks.end());
  }
  order.insert(order.end(), left_over.begin(), left_over.end());
  std::vector<std::vector<int>> teams;
  for (size_t i = 0; i < order.size(); ++i) {
    if (i % size == 0) teams.emplace_back();
    teams.back().push_back(order[i]);
  }
  for (std::vector<int>& team : teams) std::sort(team.begin(), team.end());
  return teams;
}

}  // namespace rankbench
