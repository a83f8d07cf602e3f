// Whole acceptance runs on small simulated clusters, each with one kind of fault.
#include <algorithm>

#include "core/text.hpp"
#include "tests/acceptance/simulated_cluster.hpp"
#include "tests/support/text.hpp"

namespace rankbench::acceptance {
namespace {

using Parts = std::vector<std::string>;

bool has(const Record& record, int rank) { return std::ranges::count(record.ranks, rank) > 0; }

Verdict accept_with(int nodes, int gpus, const std::vector<Fault>& faults) {
  SimulatedCluster cluster(nodes, gpus);
  for (const Fault& fault : faults) cluster.add(fault);
  return cluster.accept();
}

TEST(RoundRobin, EveryPairMeetsOnceAndNobodyIsInTwoAtATime) {
  for (const int count : {2, 3, 4, 17, 64}) {
    std::set<std::pair<int, int>> met;
    EXPECT_EQ(count_round_robin_rounds(count), count % 2 == 0 ? count - 1 : count);
    for (int round = 0; round < count_round_robin_rounds(count); ++round) {
      std::set<int> busy;
      for (const auto& [first, second] : round_robin(count, round)) {
        EXPECT_TRUE(busy.insert(first).second && busy.insert(second).second);
        EXPECT_TRUE(met.insert(std::minmax(first, second)).second);
      }
      EXPECT_LT(*busy.rbegin(), count);
    }
    EXPECT_EQ(met.size(), count * (count - 1) / 2);
  }
}

TEST(Groups, FollowTheHostsOfUnevenNodesWithRanksDealtInTurn) {
  const std::vector<RankInfo> ranks{{0, "a"}, {1, "b"}, {2, "a"}, {3, "b"}, {4, "a"}};
  const auto groups = [&](Scope scope) {
    return planned_groups({"", "collective/alltoall/f32/8", scope}, Fleet(ranks));
  };
  using Rounds = std::vector<Groups>;
  EXPECT_EQ(groups(Scope::kNode), (Rounds{{{0, 2, 4}, {1, 3}}}));
  EXPECT_EQ(groups(Scope::kRails), (Rounds{Groups{{0, 1}, {2, 3}}}));
  EXPECT_EQ(groups(Scope::kGpuPairs), (Rounds{Groups{{0, 2}, {1, 3}}, Groups{{2, 4}}}));
  EXPECT_EQ(groups(Scope::kNodePairs), (Rounds{Groups{{0, 1, 2, 3, 4}}}));
}

TEST(Isolation, AHealthyClusterNeedsNoRetestAndStandardTestsEveryPair) {
  SimulatedCluster quick(10, 4);
  const Verdict verdict = quick.accept();
  EXPECT_EQ(verdict.status, Outcome::kPass);
  EXPECT_EQ(quick.retest_rounds, 0);
  EXPECT_EQ(verdict.pairs_tested, 15);
  EXPECT_EQ(verdict.pairs_total, 45);
  EXPECT_EQ(SimulatedCluster(9, 2, 1, "standard").accept().pairs_tested, 36);
}

TEST(Isolation, NamesASlowGpuWithWhatIsNeededToActOnIt) {
  const Verdict verdict = accept_with(4, 8, {{Part::kCompute, {25}, 0.85}});
  ASSERT_EQ(parts_in(verdict.findings), Parts{"gpu n3 [25]"});
  const Finding& finding = verdict.findings.front();
  EXPECT_EQ(verdict.exclude, "n3");
  EXPECT_EQ(finding.gpus, Parts{"GPU-25"});
  EXPECT_NEAR(*finding.measured / *finding.expected, 0.85, 0.05);
  EXPECT_TRUE(mentions(finding.detail, "3 attempts"));
  EXPECT_TRUE(mentions(finding.reproduce,
                       "-w n3 -N 1 --ntasks-per-node=8 --gpus-per-node=8 rankbench run --suite gemm --filter '^gemm/"));
  ASSERT_FALSE(finding.other_cases.empty());
  for (const std::string& name : finding.other_cases) EXPECT_TRUE(mentions(finding.reproduce, name + "="));
}

TEST(Isolation, TellsANodeFromAGpuWithinIt) {
  EXPECT_EQ(parts_in(accept_with(4, 4, {{Part::kHostLink, {4, 5, 6, 7}, 0.5}}).findings), Parts{"node n1"});
  EXPECT_EQ(parts_in(accept_with(4, 4, {{Part::kNvlink, {4, 5, 6, 7}, 0.8}}).findings), Parts{"node n1"});
  EXPECT_EQ(parts_in(accept_with(4, 8, {{Part::kNvlink, {13}, 0.8}}).findings), Parts{"gpu n1 [13]"});
  EXPECT_EQ(parts_in(accept_with(1, 8, {{Part::kNvlink, {2}, 0}}).findings), Parts{"gpu n0 [2]"});
}

TEST(Isolation, OneBadGpuDoesNotHideAnotherInItsNode) {
  const Verdict verdict = accept_with(3, 8, {{Part::kCompute, {1}, 0.5}, {Part::kNvlink, {6}, 0.8}});
  EXPECT_EQ(parts_in(verdict.findings), (Parts{"gpu n0 [1]", "gpu n0 [6]"}));
}

TEST(Isolation, NamesABadRailEvenWhereItIsInMostPairs) {
  for (const double speed : {0.85, 0.1, 0.0}) {
    EXPECT_EQ(parts_in(accept_with(3, 1, {{Part::kRail, {1}, speed}}).findings), Parts{"node n1 [1]"}) << speed;
    EXPECT_EQ(parts_in(accept_with(4, 1, {{Part::kRail, {1}, speed}}).findings), Parts{"node n1 [1]"}) << speed;
    EXPECT_EQ(parts_in(accept_with(9, 8, {{Part::kRail, {19}, speed}}).findings), Parts{"node n2 [19]"}) << speed;
  }
}

TEST(Isolation, ARailWhosePlannedPartnersAreAllBadGetsAnother) {
  SimulatedCluster cluster(16, 1);
  for (int round = 0; round < 3; ++round) {
    ASSERT_EQ(round_robin(16, round).front(), std::pair(round, 15));
    cluster.add({Part::kMemory, {round}, 0.5});
  }
  cluster.add({Part::kRail, {15}, 0.5});
  EXPECT_EQ(cluster.accept().exclude, "n0,n1,n2,n15");
}

TEST(Isolation, ADeadPortSitsOutSoThatItCostsFewDeadlines) {
  SimulatedCluster cluster(32, 2, 1, "standard");
  cluster.add({Part::kRail, {7}, 0});
  const Verdict verdict = cluster.accept();
  EXPECT_EQ(verdict.exclude, "n3");
  EXPECT_EQ(verdict.pairs_tested, verdict.pairs_total);
  EXPECT_EQ(std::ranges::count(cluster.run.results, Status::kError, &Record::status), 3);
}

TEST(Isolation, AFaultOfOnePairIsALinkAndExcludesNobody) {
  SimulatedCluster cluster(8, 2, 1, "standard");
  cluster.tamper = [](Record& record) {
    if (record.ranks == Ranks{2, 10} || record.ranks == Ranks{3, 11}) scale_speed(record, 0.1);
    if (has(record, 2) && has(record, 14)) break_record(record, Status::kError, "hung");
  };
  const Verdict verdict = cluster.accept();
  EXPECT_EQ(parts_in(verdict.findings), (Parts{"link n1,n5", "link n1,n7"}));
  EXPECT_EQ(verdict.exclude, "");
  EXPECT_EQ(verdict.status, Outcome::kFail);
}

TEST(Isolation, TwoNodesCannotBeToldApart) {
  const Verdict verdict = accept_with(2, 4, {{Part::kRail, {1}, 0.5}});
  EXPECT_EQ(parts_in(verdict.findings), Parts{"link n0,n1"});
  EXPECT_TRUE(
      mentions(verdict.findings.at(0).reproduce, "--floor collective/alltoall/f32/268435456=25GB/s --groups rail"));
}

TEST(Isolation, AJobThatFailsWhileBothHalvesPassBlamesNoNode) {
  SimulatedCluster cluster(6, 2);
  cluster.tamper = [](Record& record) {
    if (record.ranks.size() == 12) break_record(record, Status::kError, "hung");
  };
  const Verdict verdict = cluster.accept();
  EXPECT_EQ(parts_in(verdict.findings), Parts{"link n0,n1,n2,n3,n4,n5"});
  EXPECT_EQ(verdict.exclude, "");
}

TEST(Isolation, AFabricThatIsDeadAllOverIsOneFinding) {
  Ranks all(16);
  for (int rank = 0; rank < 16; ++rank) all[rank] = rank;
  const Verdict verdict = accept_with(8, 2, {{Part::kRail, all, 0}});
  EXPECT_EQ(parts_in(verdict.findings), Parts{"fleet"});
  EXPECT_EQ(verdict.exclude, "");
}

TEST(Isolation, ARetestClearsASlowResultButNeverAWrongOne) {
  SimulatedCluster cluster(2, 4);
  cluster.tamper = [](Record& record) {
    if (record.name != "bandwidth/copy" || record.attempt > 1) return;
    if (has(record, 1)) scale_speed(record, 0.5);
    if (has(record, 2)) break_record(record, Status::kWrong, "element 0 differs");
  };
  const Verdict verdict = cluster.accept();
  EXPECT_EQ(parts_in(verdict.findings), Parts{"gpu n0 [2]"});
  EXPECT_EQ(parts_in(verdict.warnings), Parts{"gpu n0 [1]"});
  EXPECT_EQ(cluster.retest_rounds, 1);
}

TEST(Isolation, ACableThatMakesTwoRailsShareAnAdapterIsNotClearedByARetestOfOne) {
  SimulatedCluster cluster(6, 4);
  cluster.run.ranks[9].device.details[kNearAdapters] = "mlx5_0,mlx5_1";
  cluster.tamper = [&](Record& record) {
    const Ranks busy = joined(cluster.running);
    const bool both_run = std::ranges::includes(busy, Ranks{8, 9});
    if (record.name.starts_with("collective/alltoall") && (has(record, 8) || has(record, 9)) && both_run)
      scale_speed(record, 0.5);
    EXPECT_TRUE(!record.name.starts_with("collective/alltoall") || record.attempt == 1 || cluster.running.size() > 1);
  };
  const Verdict verdict = cluster.accept();
  ASSERT_EQ(parts_in(verdict.findings), Parts{"node n2"});
  EXPECT_EQ(verdict.findings.front().ranks, (Ranks{8, 9}));
  EXPECT_TRUE(mentions(verdict.findings.front().detail, "adapters and cables near rail"));
}

TEST(Isolation, NamesTheAdaptersNearABadRail) {
  SimulatedCluster cluster(6, 4);
  cluster.run.ranks[9].device.details[kNearAdapters] = "mlx5_0,mlx5_1";
  cluster.add({Part::kRail, {9}, 0.5});
  EXPECT_TRUE(mentions(cluster.accept().findings.at(0).detail, "rail 1 (mlx5_0,mlx5_1)"));
}

/// Leaves of four nodes. `recovers` is whether a pair across them has its full rate when no other pair runs.
Verdict accept_tapered(int nodes, double speed, bool recovers, const std::vector<Fault>& faults = {}) {
  SimulatedCluster cluster(nodes, 2, 1, "standard");
  for (const Fault& fault : faults) cluster.add(fault);
  cluster.tamper = [&](Record& record) {
    if (!record.name.starts_with("collective/alltoall") || record.ranks.front() / 8 == record.ranks.back() / 8) return;
    if (record.status == Status::kOk && (!recovers || cluster.running.size() > 2)) scale_speed(record, speed);
  };
  return cluster.accept();
}

TEST(Isolation, PairsThatRecoverAloneAreContentionAndThoseThatDoNotAreTheFleets) {
  for (const auto& [nodes, speed] : {std::pair{16, 0.7}, {16, 0.4}, {8, 0.7}}) {
    const Verdict contended = accept_tapered(nodes, speed, true);
    EXPECT_EQ(parts_in(contended.findings), Parts{}) << nodes << " nodes at " << speed;
    EXPECT_EQ(std::ranges::count(contended.warnings, "contention", &Finding::rule), 1)
        << nodes << " nodes at " << speed;
    EXPECT_EQ(parts_in(accept_tapered(nodes, speed, false).findings), Parts{"fleet"}) << nodes << " nodes at " << speed;
  }
  EXPECT_EQ(parts_in(accept_tapered(16, 0.7, true, {{Part::kRail, {5}, 0.2}}).findings), Parts{"node n2 [5]"});
}

/// NVLink is ten times as fast as the network.
void put_in_domains(SimulatedCluster& cluster, const std::function<int(int node)>& domain_of) {
  for (RankInfo& rank : cluster.run.ranks) rank.inventory[kNvlinkDomain] = std::to_string(domain_of(rank.rank / 2));
  cluster.tamper = [domain_of](Record& record) {
    const int first = record.ranks.front() / 2;
    const int last = record.ranks.back() / 2;
    if (record.ranks.size() == 2 && first != last && domain_of(first) == domain_of(last)) scale_speed(record, 10);
  };
}

TEST(Domains, EveryRailMeetsAnotherDomainHoweverTheNodesAreNumbered) {
  const std::vector<std::function<int(int)>> layouts{
      [](int node) { return node / 8; }, [](int node) { return node % 2; }, [](int node) { return node == 5 ? 1 : 0; }};
  for (const auto& domain_of : layouts) {
    SimulatedCluster cluster(16, 2);
    put_in_domains(cluster, domain_of);
    const Verdict verdict = cluster.accept();
    EXPECT_EQ(verdict.status, Outcome::kPass);
    std::set<int> crossed;
    for (const Record& record : cluster.run.results) {
      if (record.ranks.size() == 2 && domain_of(record.ranks[0] / 2) != domain_of(record.ranks[1] / 2))
        crossed.insert(record.ranks.begin(), record.ranks.end());
    }
    EXPECT_EQ(crossed.size(), 32);
    EXPECT_FALSE(mentions(join(verdict.not_covered, "\n"), "adapters"));
  }
}

TEST(Domains, OneRackSaysThatItsAdaptersWereNotTestedUnlessNcclWasToldToUseThem) {
  SimulatedCluster rack(6, 2);
  put_in_domains(rack, [](int) { return 0; });
  EXPECT_TRUE(
      mentions(join(rack.accept().not_covered, "\n"), "network adapters of n0, n1, n2, n3 and 2 more were not tested"));
  SimulatedCluster forced(6, 2);
  put_in_domains(forced, [](int) { return 0; });
  forced.tamper = nullptr;
  for (RankInfo& rank : forced.run.ranks) rank.environment["NCCL_MNNVL_ENABLE"] = "0";
  forced.add({Part::kRail, ranks_of_nodes(0, 6, 2), 0.1});
  EXPECT_TRUE(mentions(forced.accept().findings.at(0).reproduce, "env NCCL_MNNVL_ENABLE=0 rankbench"));
}

TEST(Isolation, ASlowRailHidesNeitherASlowerNodeOnItNorOneBesideIt) {
  Ranks rail;
  for (int node = 0; node < 9; ++node) rail.push_back(4 * node + 1);
  const Verdict verdict =
      accept_with(9, 4, {{Part::kRail, rail, 0.5}, {Part::kRail, {5}, 0.1}, {Part::kRail, {18}, 0.8}});
  EXPECT_EQ(parts_in(verdict.findings), (Parts{"fleet", "node n1 [5]", "node n4 [18]"}));
  EXPECT_TRUE(mentions(verdict.findings.front().detail, "through rail 1"));
}

TEST(Isolation, AFleetsFaultKeepsEveryNodeInTheLaterRounds) {
  SimulatedCluster cluster(5, 2);
  cluster.add({Part::kMemory, ranks_of_nodes(0, 4, 2), 0.5});
  EXPECT_EQ(parts_in(cluster.accept().findings), Parts{"fleet"});
  EXPECT_EQ(std::ranges::find(cluster.run.results, "collective/all_reduce/f32/1073741824", &Record::name)->ranks.size(),
            10);
}

}  // namespace
}  // namespace rankbench::acceptance
