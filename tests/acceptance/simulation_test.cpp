// The real schedule and verdict on 512 nodes. RANKBENCH_SIMULATIONS=200 makes it the full 200 trials.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "core/text.hpp"
#include "tests/acceptance/simulated_cluster.hpp"

namespace rankbench::acceptance {
namespace {

constexpr int kNodes = 512;
constexpr int kGpus = 8;
constexpr double kGlitchChance = 1e-3;

/// With faults of every kind at once, most cases need retests and some need partners.
double most_rounds_for(int nodes) { return 16 * std::log2(nodes); }

int count_trials() {
  const char* text = std::getenv("RANKBENCH_SIMULATIONS");
  return static_cast<int>(parse_integer(text != nullptr ? text : "").value_or(1));
}

Ranks node_ranks(int node) {
  Ranks ranks(kGpus);
  std::iota(ranks.begin(), ranks.end(), node * kGpus);
  return ranks;
}

/// Up to 5% each of the GPUs, the rails and the nodes. A third are slow by exactly 15%, and a tenth of the links hang.
std::vector<Fault> draw_faults(int nodes, uint64_t seed) {
  std::mt19937_64 random(~seed);
  std::uniform_real_distribution<double> uniform;
  std::vector<Fault> faults;
  const auto draw = [&](const std::vector<Part>& parts, bool whole_nodes) {
    std::vector<int> places(whole_nodes ? nodes : nodes * kGpus);
    std::iota(places.begin(), places.end(), 0);
    std::ranges::shuffle(places, random);
    places.resize(static_cast<size_t>(std::ceil(0.05 * uniform(random) * static_cast<double>(places.size()))));
    for (const int place : places) {
      const Part part = parts[random() % parts.size()];
      const bool hangs = part >= Part::kNvlink && uniform(random) < 0.1;
      const double speed = uniform(random) < 1.0 / 3 ? 0.85 : 0.85 - 0.75 * uniform(random);
      faults.push_back({part, whole_nodes ? node_ranks(place) : Ranks{place}, hangs ? 0 : speed});
    }
  };
  draw({Part::kMemory, Part::kCompute, Part::kHostLink, Part::kNvlink}, false);
  draw({Part::kRail}, false);
  draw({Part::kMemory, Part::kCompute, Part::kHostLink, Part::kNvlink, Part::kRail}, true);
  return faults;
}

TEST(Simulation, FindsTheFaultsAndBlamesNoHealthyNode) {
  size_t planted = 0;
  size_t found = 0;
  size_t blamed_healthy = 0;
  int most_rounds = 0;
  for (int trial = 0; trial < count_trials(); ++trial) {
    SimulatedCluster cluster(kNodes, kGpus, trial);
    cluster.glitch_chance = kGlitchChance;
    const std::vector<Fault> faults = draw_faults(kNodes, trial);
    std::set<std::string> bad_hosts;
    for (const Fault& fault : faults) {
      cluster.add(fault);
      bad_hosts.insert(cluster.run.ranks[fault.ranks.front()].host);
    }
    const Verdict verdict = cluster.accept();
    std::set<int> named;
    for (const Finding& finding : verdict.findings) {
      const bool has_bad_host =
          std::ranges::any_of(finding.hosts, [&](const auto& host) { return bad_hosts.contains(host); });
      EXPECT_TRUE(has_bad_host) << "trial " << trial << ": " << finding.hosts.front() << " " << finding.name << " "
                                << finding.detail;
      if (finding.kind == Culprit::kGpu || finding.kind == Culprit::kNode)
        named.insert(finding.ranks.begin(), finding.ranks.end());
    }
    planted += faults.size();
    found += std::ranges::count_if(faults, [&](const Fault& fault) {
      return std::ranges::any_of(fault.ranks, [&](int rank) { return named.contains(rank); });
    });
    blamed_healthy +=
        std::ranges::count_if(split(verdict.exclude, ','), [&](const auto& host) { return !bad_hosts.contains(host); });
    most_rounds = std::max(most_rounds, cluster.retest_rounds);
    EXPECT_EQ(verdict.missing, std::vector<std::string>{}) << "trial " << trial;
  }
  fmt::print("{} trials: {} of {} faults found, {} healthy nodes blamed, at most {} rounds of retests\n",
             count_trials(), found, planted, blamed_healthy, most_rounds);
  EXPECT_GE(100 * found, 99 * planted);
  EXPECT_EQ(blamed_healthy, 0);
  EXPECT_LE(most_rounds, most_rounds_for(kNodes));
}

TEST(Simulation, HealthyFleetsPass) {
  for (int trial = 0; trial < count_trials(); ++trial) {
    SimulatedCluster cluster(kNodes, kGpus, 1000 + trial);
    cluster.glitch_chance = kGlitchChance;
    const Verdict verdict = cluster.accept();
    EXPECT_EQ(verdict.status, Outcome::kPass) << "trial " << trial << ": " << join(parts_in(verdict.findings), "; ");
  }
}

TEST(Simulation, SmallHealthyFleetsPass) {
  for (int trial = 0; trial < 20 * count_trials(); ++trial) {
    SimulatedCluster cluster(1 + trial % 5, 1 << (trial % 4), 2000 + trial);
    cluster.glitch_chance = kGlitchChance;
    const Verdict verdict = cluster.accept();
    EXPECT_EQ(verdict.status, Outcome::kPass) << "trial " << trial << ": " << join(parts_in(verdict.findings), "; ");
  }
}

TEST(Simulation, TheSameShareOfFaultsTakesFewRoundsOnFewNodesToo) {
  for (const int nodes : {8, 32, 128}) {
    SimulatedCluster cluster(nodes, kGpus);
    for (const Fault& fault : draw_faults(nodes, 0)) cluster.add(fault);
    EXPECT_EQ(cluster.accept().status, Outcome::kFail);
    fmt::print("{} nodes: {} rounds\n", nodes, cluster.retest_rounds);
    EXPECT_LE(cluster.retest_rounds, most_rounds_for(nodes)) << nodes << " nodes";
  }
}

/// The hardest kind to isolate: rails and each node alone are fine, so nothing but bisection finds it.
TEST(Simulation, RoundsOfIsolationGrowWithTheLogarithmOfTheNodes) {
  for (const int nodes : {8, 27, 64, 201, 512}) {
    SimulatedCluster cluster(nodes, 2);
    const int bad = nodes / 3 * 2;
    cluster.tamper = [&](Record& record) {
      if (record.ranks.size() > 2 && std::ranges::count(record.ranks, bad) > 0)
        break_record(record, Status::kError, "hung");
    };
    EXPECT_EQ(cluster.accept().exclude, cluster.run.ranks[bad].host);
    fmt::print("{} nodes: {} rounds\n", nodes, cluster.retest_rounds);
    EXPECT_LE(cluster.retest_rounds, 2 * std::log2(nodes) + 3) << nodes << " nodes";
  }
}

}  // namespace
}  // namespace rankbench::acceptance
