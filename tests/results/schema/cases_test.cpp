#include <gtest/gtest.h>

#include "core/random.hpp"
#include "results/analysis/rate.hpp"
#include "suites/runner/plan.hpp"

namespace rankbench {
namespace {

std::vector<Case> every_case() {
  std::vector<Case> cases;
  for (const bool on_gpus : {false, true}) {
    for (const PlannedSuite& planned : make_plan({.suites = {"all"}, .all_shapes = true}, {on_gpus, 2}))
      cases.insert(cases.end(), planned.cases.begin(), planned.cases.end());
  }
  // No plan has serve's cases, since a search chooses them.
  const auto plan = make_plan({.suites = {"decode"}}, {true, 2});
  for (const Case& decode : plan.back().cases) {
    for (const bool is_plain : {true, false}) {
      const Params params = decode.params.with({{"input", 2000},
                                                {"output", 500},
                                                {"concurrency", 64},
                                                {"listed", !is_plain},
                                                {"other_chunk", is_plain ? 0 : 512}});
      cases.push_back({.name = suite_of("serve").case_name(params), .params = params});
    }
  }
  return cases;
}

TEST(CaseKeys, GiveBackTheParamsOfEveryCaseOfEverySuite) {
  std::set<std::string> suites;
  for (const Case& item : every_case()) {
    const CaseKey key(item.name);
    ASSERT_TRUE(key.is_known()) << item.name;
    suites.insert(suite_of(item.name).name);
    for (const auto& [axis, value] : key.axes().values) {
      ASSERT_TRUE(!item.params.values.contains(axis) || item.params.values.at(axis) == value)
          << item.name << " " << axis;
    }
  }
  EXPECT_EQ(suites.size(), suite_specs().size());
}

TEST(CaseKeys, ReadOptionalAxesAndRefuseOneThatIsMissing) {
  const Params full = CaseKey("decode/my-model.v2/tp4-mxfp4/b8-c512/fp8-head/nccl/s300").axes();
  EXPECT_EQ(
      std::tuple(full.text("model"), full.integer("tp"), full.flag("w8a8"), full.flag("nccl"), full.integer("steps")),
      std::tuple("my-model.v2", 4, false, true, 300));
  EXPECT_EQ(CaseKey("matvec/q4_k/8x256").axes().integer("tokens"), 1);
  EXPECT_THROW(static_cast<void>(full.integer("bacth")), UsageError);
  EXPECT_THROW(static_cast<void>(full.integer("model")), UsageError);
  EXPECT_EQ(family_of("collective/reduce/bf16/1024/max/root3/in-place"), "collective/reduce/bf16/max/root3/in-place");
  for (const char* name : {"", "matvec", "matvec/q4_k/8x", "matvec/q4_k/8x-1", "gemm/fp8/1x2x3/sideways", "later/1x2"})
    EXPECT_FALSE(CaseKey(name).is_known()) << name;
}

TEST(CaseKeys, OfDamagedNamesAreUnknownOrNameACaseWithTheSameAxes) {
  const std::vector<Case> cases = every_case();
  for (uint64_t seed = 0; seed < 20'000; ++seed) {
    std::string name = cases[random_bits(seed, 0) % cases.size()].name;
    name.replace(random_bits(seed, 1) % name.size(), random_bits(seed, 2) % 3, 1, "/x-1t"[random_bits(seed, 3) % 5]);
    if (const CaseKey key(name); key.is_known()) {
      ASSERT_EQ(CaseKey(suite_of(name).case_name(key.axes())).axes().values, key.axes().values) << name;
    }
  }
}

TEST(Rates, AreInTheUnitOfTheCasesFloor) {
  for (const auto& [name, value, dimension] : {std::tuple{"gemm/fp8/1x8x16", 4, Dimension::kFlopRate},
                                               {"attention/prefill/h8-kv8-d64/b1-c512", 4, Dimension::kFlopRate},
                                               {"attention/decode/h8-kv8-d64/b1-c512", 3, Dimension::kByteRate}}) {
    const Record record{.name = name, .bytes = 6, .flops = 8, .seconds = summarize({2})};
    EXPECT_EQ(throughput_of(record)->value, value) << name;
    EXPECT_EQ(throughput_of(record)->metric.dimension, dimension) << name;
    EXPECT_EQ(rate_metric(name).dimension, dimension) << name;
  }
  EXPECT_EQ(rate_metric("attention/prefill/*").dimension, Dimension::kFlopRate);
}

}  // namespace

}  // namespace rankbench
