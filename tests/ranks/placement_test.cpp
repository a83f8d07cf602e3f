#include "ranks/placement.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "core/random.hpp"
#include "tests/support/text.hpp"

namespace rankbench {
namespace {

/// Nodes n0, n1... on which every rank sees all of the node's GPUs and processors 0 to 7.
std::vector<RankView> cluster(int nodes, int ranks_each, int gpus_each) {
  std::vector<RankView> views;
  for (int rank = 0; rank < nodes * ranks_each; ++rank) {
    const int node = rank / ranks_each;
    RankView view{"n" + std::to_string(node), node * ranks_each, rank % ranks_each, {}, "", {0, 1, 2, 3, 4, 5, 6, 7}};
    for (int gpu = 0; gpu < gpus_each; ++gpu) view.gpu_uuids.push_back("GPU-" + view.host + "-" + std::to_string(gpu));
    if (gpus_each == 0) view.why_no_gpu = "no driver";
    views.push_back(view);
  }
  return views;
}

std::string refusal(const std::vector<RankView>& views, const PlacementRequest& request) {
  return refusal_of([&] { place_ranks(views, request); });
}

TEST(Placement, GivesEachRankTheGpuOfItsLocalRank) {
  const Placement placement = place_ranks(cluster(2, 4, 4), {});
  EXPECT_TRUE(placement.on_gpus);
  EXPECT_FALSE(placement.shared);
  for (int rank = 0; rank < 8; ++rank) EXPECT_EQ(placement.slots[rank].gpu_index, rank % 4);
}

TEST(Placement, TakesTheOnlyGpuThatARankSees) {
  std::vector<RankView> views = cluster(1, 4, 4);
  for (RankView& view : views) view.gpu_uuids = {view.gpu_uuids[3 - view.local_rank]};
  const Placement placement = place_ranks(views, {});
  EXPECT_FALSE(placement.shared);
  for (const Slot& slot : placement.slots) EXPECT_EQ(slot.gpu_index, 0);
}

TEST(Placement, RefusesTwoRanksOnOneGpuWithACommandThatWorks) {
  PlacementRequest request{.command = {"build/rankbench", "run", "--filter", "a|b"}};
  const std::string alone = refusal(cluster(1, 2, 1), request);
  EXPECT_TRUE(mentions(alone, "ranks 0-1 on n0"));
  EXPECT_TRUE(mentions(alone, "`mpirun -np 1 build/rankbench run --filter 'a|b'`"));
  EXPECT_TRUE(mentions(alone, "--share-gpu"));
  EXPECT_TRUE(mentions(refusal(cluster(2, 3, 2), request), "ranks 0, 2 on n0"));
  EXPECT_TRUE(mentions(refusal(cluster(2, 3, 2), request), "mpirun -np 4 --map-by ppr:2:node build/"));
  request.launcher = Launcher::kSrun;
  EXPECT_TRUE(
      mentions(refusal(cluster(2, 3, 2), request), "srun --mpi=pmix -N 2 --ntasks-per-node=2 --gpus-per-node=2 "));
}

TEST(Placement, TellsGpusApartByUuidNotIndex) {
  std::vector<RankView> views = cluster(1, 2, 2);
  std::swap(views[1].gpu_uuids[0], views[1].gpu_uuids[1]);
  EXPECT_EQ(place_ranks(views, {}).slots[1].gpu_index, 0);
  views[0].gpu_uuids = views[1].gpu_uuids = {"GPU-n0-0"};
  EXPECT_TRUE(mentions(refusal(views, {}), "would share one GPU (GPU-n0-0)"));
}

TEST(Placement, RefusesOnlyWhenNoChoiceOfGpusWorks) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    std::vector<RankView> views = cluster(1, 4, 4);
    for (RankView& view : views) {
      const uint64_t mask = 1 + random_bits(seed, view.local_rank) % 15;
      std::erase_if(view.gpu_uuids, [&](const std::string& uuid) { return (mask >> (uuid.back() - '0') & 1) == 0; });
    }
    bool possible = false;
    std::vector<std::string> choice = cluster(1, 1, 4).front().gpu_uuids;
    do {
      possible =
          possible || std::equal(views.begin(), views.end(), choice.begin(), [](const auto& view, const auto& uuid) {
            return std::count(view.gpu_uuids.begin(), view.gpu_uuids.end(), uuid) > 0;
          });
    } while (std::next_permutation(choice.begin(), choice.end()));
    EXPECT_EQ(place_ranks(views, {.share_gpu = true}).shared, !possible) << seed;
  }
}

TEST(Placement, KnowsMigSlicesAndNodesOfOneName) {
  std::vector<RankView> views = cluster(2, 2, 2);
  views[0].gpu_uuids = {"MIG-a"};
  views[1].gpu_uuids = {"MIG-b"};
  const Placement placement = place_ranks(views, {});
  EXPECT_TRUE(placement.slots[1].is_mig_slice && !placement.slots[2].is_mig_slice && placement.notices.empty());
  for (RankView& view : views) view.host = "twin";
  EXPECT_TRUE(mentions(place_ranks(views, {}).notices.at(0), "several nodes are called twin"));
}

TEST(Placement, IsSharedOnlyIfRanksReallyShare) {
  EXPECT_TRUE(place_ranks(cluster(1, 2, 1), {.share_gpu = true}).shared);
  EXPECT_EQ(place_ranks(cluster(1, 2, 1), {.share_gpu = true}).slots[1].sharers, 2);
  EXPECT_FALSE(place_ranks(cluster(1, 2, 2), {.share_gpu = true}).shared);
}

TEST(Placement, FallsBackToCpusOnlyWhenAllowedAndSaysWhy) {
  const Placement placement = place_ranks(cluster(1, 2, 0), {});
  EXPECT_FALSE(placement.on_gpus);
  EXPECT_EQ(placement.notices, std::vector<std::string>{"falling back to the CPU: no driver"});
  EXPECT_TRUE(mentions(refusal(cluster(1, 2, 0), {.device = DeviceChoice::kCuda}), "no driver"));
  EXPECT_TRUE(place_ranks(cluster(1, 2, 2), {.device = DeviceChoice::kCpu}).notices.empty());
}

TEST(Placement, NeverMixesGpusAndCpus) {
  std::vector<RankView> views = cluster(2, 1, 1);
  views[1].gpu_uuids.clear();
  EXPECT_TRUE(mentions(refusal(views, {}), "no GPU for rank 1"));
}

TEST(Placement, DividesProcessorsBetweenRanksThatShareThem) {
  EXPECT_EQ(place_ranks(cluster(2, 2, 0), {}).slots[3].threads, 4);
  EXPECT_EQ(place_ranks(cluster(1, 3, 0), {}).slots[0].threads, 2);
  EXPECT_EQ(place_ranks(cluster(1, 9, 0), {}).slots[0].threads, 1);
  EXPECT_EQ(place_ranks(cluster(1, 9, 0), {}).notices.size(), 2U);
  std::vector<RankView> bound = cluster(1, 2, 0);
  bound[0].processors = {0, 1, 2};
  bound[1].processors = {3};
  EXPECT_EQ(place_ranks(bound, {}).slots[0].threads, 3);
}

TEST(Teams, StayWithinNodesWherePossible) {
  using Teams = std::vector<std::vector<int>>;
  EXPECT_EQ(form_teams({0, 1, 0, 1}, 2), (Teams{{0, 2}, {1, 3}}));
  EXPECT_EQ(form_teams({0, 0, 0, 3, 3, 3, 6}, 2), (Teams{{0, 1}, {3, 4}, {2, 5}, {6}}));
}

TEST(Teams, HoldEveryRankOnceOnRandomClusters) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const int size = 1 + static_cast<int>(random_bits(seed, 0) % 4);
    std::vector<int> nodes(1 + random_bits(seed, 1) % 20);
    std::map<int, int> ranks_on;
    for (size_t rank = 0; rank < nodes.size(); ++rank)
      ++ranks_on[nodes[rank] = static_cast<int>(random_bits(seed, 2 + rank) % 5)];
    int possible = 0;
    for (const auto& [node, count] : ranks_on) possible += count / size;

    std::vector<int> slots(nodes.size());
    int within_a_node = 0;
    for (const std::vector<int>& team : form_teams(nodes, size)) {
      for (const int rank : team) ++slots.at(rank);
      const auto with_first =
          std::count_if(team.begin(), team.end(), [&](int rank) { return nodes[rank] == nodes[team[0]]; });
      within_a_node += with_first == size ? 1 : 0;
    }
    EXPECT_EQ(slots, std::vector<int>(nodes.size(), 1));
    EXPECT_EQ(within_a_node, possible);
  }
}

}  // namespace
}  // namespace rankbench
