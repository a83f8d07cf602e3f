#include <cstdlib>
#include <fstream>

#include "core/text.hpp"
#include "tests/support/decode.hpp"
#include "tests/support/text.hpp"

namespace rankbench {
namespace {

Record all_reduce(int ranks, int nodes, int64_t bytes, double seconds) {
  return {.name = "collective/all_reduce/f32/" + std::to_string(bytes),
          .ranks = std::vector<int>(ranks),
          .params = {{{"bytes", bytes}, {"nodes", nodes}}},
          .seconds = summarize({seconds})};
}

TEST(Links, InterpolateAndNeverGuess) {
  const LinkProfile link = find_link("NVLink-H100");
  EXPECT_NEAR(link.all_reduce_seconds(2, 6144).value_or(0), (6.46e-6 + 6.77e-6) / 2, 1e-12);
  EXPECT_FALSE(link.all_reduce_seconds(3, 6144));
  const Traffic step = traffic_of(spec_of("llama-3.1-8b", "tp2:bf16", 0), {{1, 1}});
  EXPECT_NEAR(link.seconds_of(step, 2).value_or(0), 64 * 6.77e-6 + 5.85e-6, 1e-12);
  EXPECT_EQ(link_of_gpu("NVIDIA H100 80GB HBM3").value_or(LinkProfile{}).name, link.name);
  for (const char* name : {"NVIDIA H100 PCIe", "NVIDIA H100 NVL", "NVIDIA H200 NVL", "NVIDIA GH200 480GB"})
    EXPECT_FALSE(link_of_gpu(name));
}

TEST(Links, APairIsALatencyAndABusBandwidth) {
  for (const char* text : {"5us,200GB/s", "5 US, 0.2 TB/s", "5e-6,2e11", "0.005ms,200000mb/s"}) {
    EXPECT_NEAR(find_link(text).all_reduce_seconds(4, 1'000'000).value_or(0), 5e-6 + 1.5e6 / 2e11, 1e-15) << text;
  }
  for (const char* text : {"5,200", "5us,", "-1us,1GB/s", "5us,1GB/s,2", "nan,inf", "5us,400Gb/s"}) {
    EXPECT_TRUE(mentions(refusal_of([&] { find_link(text); }), "--link takes")) << text;
  }
}

TEST(Links, ARunGivesTimesOnlyWhereItMeasuredEnough) {
  rankbench::Run run{.results = {all_reduce(2, 1, 8192, 10e-6), all_reduce(2, 1, 16384, 20e-6),
                                 all_reduce(2, 2, 8192, 90e-6), all_reduce(4, 2, 1 << 24, 1e-3)}};
  const LinkProfile link = link_of_run(run);
  EXPECT_EQ(link.all_reduce_seconds(2, 100), 10e-6);
  EXPECT_NEAR(link.all_reduce_seconds(2, 12288).value_or(0), 15e-6, 1e-15);
  EXPECT_FALSE(link.all_reduce_seconds(2, 1 << 20));
  EXPECT_FALSE(link.all_reduce_seconds(4, 8192));
  EXPECT_NEAR(link.all_reduce_seconds(4, 1 << 26).value_or(0), 4e-3, 1e-15);
  for (Record& record : run.results) record.status = Status::kWrong;
  EXPECT_TRUE(mentions(refusal_of([&] { link_of_run(run); }), "no timed all-reduce"));
}

TEST(Links, AgreeWithTheirSource) {
  const char* folder = std::getenv("RANKBENCH_SHARED_DATA");
  if (folder == nullptr) GTEST_SKIP() << "RANKBENCH_SHARED_DATA is not set";
  std::ifstream table(std::string(folder) + "/links/allreduce_h100_h200.csv");
  int compared = 0;
  for (std::string line; std::getline(table, line);) {
    const std::vector<std::string> cells = split(line, ',');  // system, impl, version, launch, gpus, bytes, latency_us
    if (cells.at(1) != "nccl") continue;
    const auto seconds =
        find_link("nvlink-" + cells[0].substr(0, 4)).all_reduce_seconds(std::stoi(cells[4]), std::stol(cells[5]));
    EXPECT_NEAR(seconds.value_or(0) * 1e6, std::stod(cells[6]), 1e-9) << line;
    ++compared;
  }
  EXPECT_EQ(compared, 108);
}

}  // namespace
}  // namespace rankbench
