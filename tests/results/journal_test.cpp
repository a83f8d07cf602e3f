#include <gtest/gtest.h>

#include "results/run_folder.hpp"
#include "tests/support/scratch_folder.hpp"

namespace rankbench {
namespace {

TEST(Journal, KeepsASuspicionOnlyUntilItIsTakenBack) {
  const ScratchFolder scratch;
  RunFolder folder(scratch.path(), {.info = {.world_size = 4}});
  const RunInfo suspicious{.world_size = 4, .suspect_ranks = {2}, .reason = "rank 2 stopped answering"};
  const Record record{.name = "case", .ranks = {0}};
  folder.reserve(1 << 16);
  folder.expect_end(&suspicious);
  EXPECT_EQ(load_run(scratch.path()).info.suspect_ranks, std::vector{2});
  EXPECT_EQ(load_run(scratch.path()).info.reason, suspicious.reason);
  folder.expect_end(nullptr);
  EXPECT_TRUE(load_run(scratch.path()).info.suspect_ranks.empty());
  folder.expect_end(&suspicious);
  folder.append({record, record});
  const auto run = load_run(scratch.path());
  EXPECT_TRUE(run.info.suspect_ranks.empty());
  EXPECT_EQ(run.results.size(), 2U);
}

}  // namespace
}  // namespace rankbench
