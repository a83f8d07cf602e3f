// Counts, the inventory with its better side, what was purchased, and the line rate that follows from them.
#include "acceptance/judge/hardware.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "tests/acceptance/simulated_cluster.hpp"
#include "tests/support/text.hpp"

namespace rankbench::acceptance {
namespace {

using Parts = std::vector<std::string>;

/// Of five nodes of two GPUs, where these ranks have this entry.
Verdict verdict_with(const Ranks& ranks, const std::string& key, const std::string& value,
                     const std::string& criteria = "") {
  static const Run kHealthy = [] {
    SimulatedCluster cluster(5, 2);
    cluster.accept();
    return cluster.run;
  }();
  Run run = kHealthy;
  for (const int rank : ranks) run.ranks[rank].inventory[key] = value;
  return judge(run, standards_with(criteria));
}

TEST(Inventory, TheWorseSideIsBlamedAndAsAMajorityIsTheFleet) {
  for (const auto& [key, value] : Labels{{"infiniband", "1 active at 400 Gb/sec (4X NDR), 1 down"},
                                         {"nvlinks_up", "16"},
                                         {"ecc", "off"},
                                         {"pcie_generation", "4"},
                                         {"pcie_width", "x8"},
                                         {"power_limit", "500 W"}}) {
    const Verdict one = verdict_with({2, 3}, key, value);
    EXPECT_EQ(parts_in(one.findings), Parts{"node n1"}) << key;
    const Verdict most = verdict_with(ranks_of_nodes(0, 4, 2), key, value);
    EXPECT_EQ(parts_in(most.findings), Parts{"fleet"}) << key;
    EXPECT_EQ(most.findings.at(0).hosts, (Parts{"n0", "n1", "n2", "n3"})) << key;
    EXPECT_EQ(one.warnings.size() + most.warnings.size(), 0) << key;
  }
  EXPECT_EQ(verdict_with({0, 1}, "infiniband", "2 active at 200 Gb/sec (2X NDR)").exclude, "n0");
  EXPECT_EQ(verdict_with({0, 1}, "infiniband", "none").exclude, "n0");
}

TEST(Inventory, ADifferenceWithNoBetterSideWarnsAndUnknownIsNone) {
  for (const auto& [key, value] :
       Labels{{"vbios", "97.00"}, {"infiniband", "3 active at 400 Gb/sec (4X NDR), 1 down"}}) {
    const Verdict verdict = verdict_with({2, 3}, key, value);
    EXPECT_EQ(verdict.status, Outcome::kPass) << key;
    EXPECT_EQ(parts_in(verdict.warnings), Parts{"node n1"}) << key;
  }
  for (const auto& [key, value] :
       Labels{{"max_sm_clock", "1980 MHz"}, {"infiniband", "2 unknown"}, {kNvlinkDomain, "a"}}) {
    const Verdict verdict = verdict_with({2, 3}, key, value);
    EXPECT_EQ(verdict.findings.size() + verdict.warnings.size(), 0) << key;
  }
}

TEST(Inventory, EccAndNvlinksNeedNoVoteWhereTheModelSays) {
  const auto status_of = [](const std::string& model, const Labels& entries) {
    SimulatedCluster cluster(1, 2);
    for (RankInfo& rank : cluster.run.ranks) {
      rank.device.name = model;
      rank.inventory = entries;
    }
    return cluster.accept().status;
  };
  for (const char* model : {"NVIDIA H100 80GB HBM3", "NVIDIA A100-SXM4-40GB", "NVIDIA B200", "NVIDIA H200"}) {
    EXPECT_EQ(status_of(model, {{"ecc", "off"}}), Outcome::kFail) << model;
    EXPECT_EQ(status_of(model, {{"nvlinks_up", "0"}}), Outcome::kFail) << model;
    EXPECT_EQ(status_of(model, {{"nvlinks_up", "10"}}), Outcome::kFail) << model;
  }
  EXPECT_EQ(status_of("NVIDIA L40S", {{"ecc", "off"}}), Outcome::kPass);
  EXPECT_EQ(status_of("NVIDIA A100 80GB PCIe", {{"nvlinks_up", "0"}, {"nvlinks_down", "12"}}), Outcome::kPass);
  EXPECT_EQ(status_of("NVIDIA A100 80GB PCIe", {{"nvlinks_up", "8"}, {"nvlinks_down", "4"}}), Outcome::kFail);
  EXPECT_EQ(status_of("NVIDIA H100 NVL", {{"nvlinks_up", "12"}, {"nvlinks_down", "6"}}), Outcome::kPass);
}

TEST(Expect, ItReplacesTheVoteWhereItSpeaks) {
  const std::string expect = "[[expect]]\ngpu = '*H100*'\n";
  const Ranks all = ranks_of_nodes(0, 5, 2);
  EXPECT_EQ(verdict_with({0}, "power_limit", "500 W", expect + "power_limit = '500 W'").status, Outcome::kPass);
  EXPECT_EQ(verdict_with({0}, "power_limit", "500 W", expect + "ecc = true").exclude, "n0");
  EXPECT_EQ(verdict_with(all, "ecc", "off", expect + "ecc = 'off'").status, Outcome::kPass);
  EXPECT_EQ(verdict_with({0}, "vbios", "97.0A", expect + "vbios = ['96.00', '97.0a']").warnings.size(), 0);
  EXPECT_EQ(verdict_with({0}, "vbios", "97.00", expect + "vbios = '96.00'").exclude, "n0");
  for (const char* more :
       {"nvlinks = 24", "pcie_generation = 6", "pcie_width = 'x32'", "power_limit = '1 kW'", "ports = 3"})
    EXPECT_EQ(parts_in(verdict_with({}, "", "", expect + more).findings), Parts{"fleet"}) << more;
  const Verdict other_model = verdict_with({}, "", "", "[[expect]]\ngpu = '*H200*'\nnvlinks = 24");
  EXPECT_EQ(parts_in(other_model.warnings), Parts{"fleet"});
  EXPECT_TRUE(mentions(join(other_model.not_covered, "\n"), "'*H200*' applied to no GPU"));
}

TEST(Expect, ItHoldsOnOneNodeAndItsCommandCarriesIt) {
  SimulatedCluster cluster(1, 2);
  cluster.standards = standards_with("[[expect]]\nports = 2\nport_rate = '800 Gb/s'");
  const Verdict verdict = cluster.accept();
  ASSERT_EQ(parts_in(verdict.findings), Parts{"node n0"});
  EXPECT_TRUE(mentions(verdict.findings[0].detail, "expects 2 active at 800 Gb/s"));
  EXPECT_TRUE(mentions(verdict.findings[0].reproduce, "accept --plan quick --criteria mine.toml"));
}

TEST(Counts, CountersAndSizesNameTheirParts) {
  SimulatedCluster cluster(4, 2);
  cluster.run.ranks[4].libraries["nccl"] = cluster.run.ranks[5].libraries["nccl"] = "2.1";
  cluster.run.ranks[6].counters = {{"remap_pending", 1}};
  cluster.run.ranks[0].counters = {{"remapped_rows", 2}};
  cluster.run.plan->nodes = 5;
  const Verdict verdict = cluster.accept();
  EXPECT_EQ(parts_in(verdict.findings), (Parts{"fleet", "gpu n3 [6]"}));
  EXPECT_EQ(parts_in(verdict.warnings), Parts{"gpu n0 [0]"});
}

TEST(Counts, ANodeWithFewerGpusIsBlamedAndNeverTheOneThatHasThemAll) {
  const auto findings_without = [](const std::set<int>& absent) {
    SimulatedCluster cluster(3, 2);
    std::erase_if(cluster.run.ranks, [&](const RankInfo& rank) { return absent.contains(rank.rank); });
    return parts_in(cluster.accept().findings);
  };
  EXPECT_EQ(findings_without({5}), Parts{"node n2 [4]"});
  EXPECT_EQ(findings_without({3, 5}), Parts{"fleet"});
}

TEST(Counts, FewerRanksThanVisibleGpusIsSaidOnce) {
  SimulatedCluster cluster(3, 2);
  for (RankInfo& rank : cluster.run.ranks) {
    rank.device.details[kVisibleGpus] = "4";
    rank.inventory["infiniband"] = "4 active at 400 Gb/sec (4X NDR)";
  }
  const Verdict verdict = cluster.accept();
  ASSERT_EQ(parts_in(verdict.warnings), Parts{"fleet"});
  EXPECT_EQ(verdict.status, Outcome::kPass);
  EXPECT_TRUE(mentions(verdict.warnings[0].reproduce, "--ntasks-per-node=4 --gpus-per-node=4"));
}

RankInfo h100_with(const std::string& ports, const std::string& generation = "5") {
  return {.device = {"cuda", "NVIDIA H100 80GB HBM3"},
          .inventory = {{"infiniband", ports}, {"pcie_generation", generation}, {"pcie_width", "x16"}}};
}

TEST(LineRate, IsWholePortsForEachGpuAndAtMostItsPcieLink) {
  const auto gigabytes = [](const RankInfo& rank) { return std::round(line_rate_of(rank, 8, {}) / 1e8) / 10; };
  EXPECT_EQ(gigabytes(h100_with("8 active at 400 Gb/sec (4X NDR)")), 50);
  EXPECT_EQ(gigabytes(h100_with("4 active at 100 Gb/sec (2X HDR), 10 active at 400 Gb/sec (4X NDR), 2 down")), 50);
  EXPECT_EQ(gigabytes(h100_with("32 active at 100 Gb/sec (4X EDR)")), 50);
  EXPECT_EQ(gigabytes(h100_with("4 active at 400 Gb/sec (4X NDR)")), 25);
  EXPECT_EQ(gigabytes(h100_with("8 active at 400 Gb/sec (4X NDR)", "4")), 26.8);
  for (const char* unknown : {"none", "", "8 active at unknown", "x"})
    EXPECT_EQ(gigabytes(h100_with(unknown)), 0) << unknown;
}

TEST(LineRate, CountsOnlyThePortsThatNcclIsLeft) {
  RankInfo rank = h100_with("3 active at 200 Gb/sec");
  for (const char* port : {"mlx5_1:1", "mlx5_10:1", "mlx5_2:1"})
    rank.device.details[std::string("infiniband ") + port] = "active at 200 Gb/sec";
  for (const auto& [list, ports] : std::map<std::string, int>{
           {"mlx5", 3}, {"mlx5_1", 2}, {"=mlx5_1:1,mlx5_2:2", 1}, {"^=mlx5_1", 2}, {"^mlx5_1", 1}, {"absent", 3}}) {
    rank.environment["NCCL_IB_HCA"] = list;
    EXPECT_EQ(ports_in_use(rank)->count_from(0), ports) << list;
  }
}

/// The healthy rates are those of ten real nodes, from xxrjun/nccl-tests-cluster.
TEST(LineRate, HealthyRatesClearTheWarningWhereverThereIsAFigure) {
  const auto most = [](Collective collective, int nodes, int each, int64_t bytes = 16 * kGiB) {
    return most_bus_bandwidth({collective, "f32", bytes}, nodes * each, nodes, 50, h100_with("none"));
  };
  for (const auto& [collective, nodes, each, expected, healthy] :
       std::vector<std::tuple<Collective, int, int, double, double>>{{Collective::kAllToAll, 2, 1, 50, 35.6},
                                                                     {Collective::kAllToAll, 2, 2, 75, 70.2},
                                                                     {Collective::kAllToAll, 2, 8, 93.75, 91.1},
                                                                     {Collective::kAllToAll, 10, 8, 54.86, 50.4},
                                                                     {Collective::kSendRecv, 2, 8, 50, 41.3},
                                                                     {Collective::kAllReduce, 10, 1, 50, 48.9},
                                                                     {Collective::kAllReduce, 10, 8, 400, 321},
                                                                     {Collective::kAllGather, 10, 8, 400, 324}}) {
    EXPECT_NEAR(most(collective, nodes, each), expected, 0.01);
    EXPECT_GT(healthy, shipped_criteria().network.warn * expected);
  }
  EXPECT_EQ(most(Collective::kSendRecv, 10, 8), 0);
  EXPECT_EQ(most(Collective::kAllReduce, 2, 8), 0);
  EXPECT_EQ(most(Collective::kBroadcast, 10, 8), 0);
  EXPECT_EQ(most(Collective::kAllGather, 10, 8, 512 * kMiB), 0);
  EXPECT_EQ(most_bus_bandwidth({Collective::kAllReduce, "f32", kGiB}, 32, 4, 50, {.device = {"cuda", "NVIDIA L40S"}}),
            0);
}

}  // namespace
}  // namespace rankbench::acceptance
