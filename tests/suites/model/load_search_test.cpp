#include "suites/model/load_search.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <set>

#include "core/random.hpp"

namespace rankbench {
namespace {

struct Found {
  int best = 0;
  int measurements = 0;
};

/// A pilot sees the mean, which is below the 99th percentile.
Found search_with(int most, double pilot_bias, const std::function<double(int)>& share_at) {
  LoadSearch search(32, most);
  Found found;
  std::set<int> measured;
  while (const auto probe = search.next()) {
    const double share = share_at(probe->concurrency);
    EXPECT_TRUE(probe->concurrency >= 1 && probe->concurrency <= most);
    search.note(*probe, probe->is_pilot ? share * pilot_bias : share);
    if (probe->is_pilot) continue;
    EXPECT_TRUE(measured.insert(probe->concurrency).second);
    if (share <= 1) found.best = std::max(found.best, probe->concurrency);
  }
  found.measurements = static_cast<int>(measured.size());
  return found;
}

TEST(LoadSearch, FindsALinearLimitInAFewMeasurements) {
  int measurements = 0;
  for (uint64_t seed = 0; seed < 500; ++seed) {
    const double fixed = 1.1 * random_fraction(seed, 0);
    const double each = 0.001 + 0.05 * random_fraction(seed, 1) * random_fraction(seed, 2);
    const int most = 1 + static_cast<int>(random_bits(seed, 3) % 512);
    const auto share_at = [&](int concurrency) { return fixed + each * concurrency; };
    const Found found = search_with(most, 0.85 + 0.15 * random_fraction(seed, 4), share_at);
    const int truth = std::clamp(static_cast<int>((1 - fixed) / each), 0, most);
    EXPECT_TRUE(found.best >= truth - truth / 20 || (found.best > 0 && share_at(found.best) >= 0.98)) << seed;
    EXPECT_LE(found.measurements, 4) << seed;
    measurements += found.measurements;
  }
  EXPECT_LT(measurements, 500 * 2.5);
}

// A pilot meets only a few prompts. On an H100 its time a token was up to 12% from that of a whole measurement.
TEST(LoadSearch, NoisyPilotsCostFewMeasurements) {
  int measurements = 0;
  for (uint64_t seed = 0; seed < 500; ++seed) {
    const double each = 0.003 + 0.007 * random_fraction(seed, 0);
    const auto share_at = [&](int concurrency) { return 0.16 + each * concurrency; };
    LoadSearch search(32, 512);
    while (const auto probe = search.next()) {
      const double noise = probe->is_pilot ? 0.88 + 0.24 * random_fraction(seed, probe->concurrency) : 1;
      search.note(*probe, share_at(probe->concurrency) * noise);
      measurements += probe->is_pilot ? 0 : 1;
    }
  }
  EXPECT_LT(measurements, 500 * 2.5);
}

TEST(LoadSearch, FindsTheEdgeOfAStep) {
  for (int edge = 0; edge <= 512; edge += 1 + edge / 5) {
    const Found found = search_with(512, 1, [&](int concurrency) { return concurrency > edge ? 1.5 : 0.6; });
    EXPECT_GE(found.best, edge - edge / 20) << edge;
    EXPECT_LE(found.measurements, 12) << edge;
  }
}

TEST(LoadSearch, RepeatsAFailedPilotInFullAndEndsAtAFailedMeasurement) {
  LoadSearch search(32, 100);
  for (const bool is_pilot : {true, false}) {
    const LoadSearch::Probe probe = search.next().value_or(LoadSearch::Probe{});
    EXPECT_EQ(std::pair(probe.concurrency, probe.is_pilot), std::pair(32, is_pilot));
    search.note(probe, std::nullopt);
  }
  EXPECT_FALSE(search.next());
}

TEST(LoadSearch, GoesOnWithoutPilotsIfTheFirstFailed) {
  LoadSearch search(32, 100);
  search.note({32, true}, std::nullopt);
  search.note({32, false}, 0.5);
  const LoadSearch::Probe probe = search.next().value_or(LoadSearch::Probe{});
  EXPECT_EQ(std::pair(probe.concurrency, probe.is_pilot), std::pair(63, false));
}

}  // namespace
}  // namespace rankbench
