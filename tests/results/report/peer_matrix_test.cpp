#include <gtest/gtest.h>

#include "results/report/report.hpp"
#include "tests/support/text.hpp"

namespace rankbench {
namespace {

Record copy_of(int source, int destination, double rate) {
  return {.name = source < destination ? "p2p/bandwidth" : "p2p/bandwidth/reverse",
          .suite = "p2p",
          .ranks = {std::min(source, destination), std::max(source, destination)},
          .params = {{{"kind", "bandwidth"}, {"source", int64_t{source}}, {"destination", int64_t{destination}}}},
          .bytes = 1000,
          .seconds = summarize({1000 / rate}),
          .metrics = {{"bytes_per_second", rate}}};
}

TEST(PeerMatrix, ShowsBothDirectionsOfTheNodesWithTheSlowestPairs) {
  rankbench::Run run;
  for (int rank = 0; rank < 6; ++rank) {
    run.ranks.push_back({rank, "n" + std::to_string(rank / 2)});
    run.results.push_back(copy_of(rank, rank ^ 1, (370 - rank) * 1e9));
  }
  const std::string text = render_text(run);
  EXPECT_TRUE(mentions(text, "       4      5\n4      -  366.0\n5  365.0      -\n"));
  EXPECT_TRUE(mentions(text, "Peer bandwidth on n1"));
  EXPECT_FALSE(mentions(text, "Peer bandwidth on n0"));
  EXPECT_FALSE(mentions(text, "Peer latency"));
}

}  // namespace
}  // namespace rankbench
