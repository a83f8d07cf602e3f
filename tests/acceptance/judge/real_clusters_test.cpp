// Every part of a real healthy cluster, from its nccl-tests logs in RANKBENCH_SHARED_DATA.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <bit>

#include "acceptance/judge/judge.hpp"
#include "results/nccl_tests/importer.hpp"
#include "results/report/report.hpp"

namespace rankbench::acceptance {
namespace {

TEST(RealClusters, EveryPartOfTheHealthyOnePassesWithAndWithoutItsLineRate) {
  constexpr int kNodes = 10;
  const char* data = std::getenv("RANKBENCH_SHARED_DATA");
  if (data == nullptr) GTEST_SKIP() << "RANKBENCH_SHARED_DATA is not set";
  const Standards unknown{shipped_criteria()};
  const Standards known{shipped_criteria(), {}, 400e9 / 8};
  for (unsigned nodes = 0; nodes < 1U << kNodes; ++nodes) {
    if (std::popcount(nodes) < 3) continue;
    std::vector<std::filesystem::path> logs;
    for (int first = 0; first < kNodes; ++first) {
      for (int second = first + 1; second < kNodes; ++second) {
        if ((nodes >> first & nodes >> second & 1U) == 0) continue;
        logs.emplace_back(fmt::format("{}/nccl-tests/healthy-10-nodes/nccl_N2_G8_node{:03}_node{:03}.log", data,
                                      first + 2, second + 2));
      }
    }
    const auto run = import_logs(logs, std::nullopt);
    for (const Standards* standards : {&unknown, &known}) {
      const Verdict verdict = judge(run, *standards);
      ASSERT_EQ(verdict.status, Outcome::kPass) << render_verdict(verdict);
    }
  }
}

}  // namespace
}  // namespace rankbench::acceptance
