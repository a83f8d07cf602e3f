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

std::optional<double> one_call(const LinkProfile& link, int gpus, int64_t bytes) {
  return link.seconds_of(link.library, {{bytes, 1}}, gpus);
}

TEST(Links, InterpolateAndNeverGuess) {
  const LinkProfile link = find_link("NVLink-H100");
  EXPECT_NEAR(one_call(link, 2, 6144).value_or(0), (6.46e-6 + 6.77e-6) / 2, 1e-12);
  EXPECT_FALSE(one_call(link, 3, 6144));
  const Traffic step = traffic_of(spec_of("llama-3.1-8b", "tp2:bf16", 0), {{1, 1}});
  EXPECT_NEAR(link.seconds_of(link.library, step, 2).value_or(0), 64 * 6.77e-6 + 5.85e-6, 1e-12);
  EXPECT_NEAR(link.seconds_of(link.peer, step, 2).value_or(0), 64 * 2.56e-6 + 2.43e-6, 1e-12);
  EXPECT_EQ(link_of_gpu("NVIDIA A100-SXM4-80GB").value_or(LinkProfile{}).name, "nvlink-a100");
  EXPECT_EQ(link_of_gpu("NVIDIA H100 80GB HBM3").value_or(LinkProfile{}).name, link.name);
  for (const char* name : {"NVIDIA H100 PCIe", "NVIDIA H100 NVL", "NVIDIA H200 NVL", "NVIDIA GH200 480GB",
                           "NVIDIA A100 80GB PCIe", "NVIDIA L40"})
    EXPECT_FALSE(link_of_gpu(name));
}

TEST(Links, APairIsALatencyAndABusBandwidth) {
  for (const char* text : {"5us,200GB/s", "5 US, 0.2 TB/s", "5e-6,2e11", "5000ns,2e11B/s", "5µs,200GB/s",
                           "5e-3ms,200GB/s", "0.005ms,200000mb/s"}) {
    EXPECT_NEAR(one_call(find_link(text), 4, 1'000'000).value_or(0), 5e-6 + 1.5e6 / 2e11, 1e-15) << text;
  }
  for (const char* text : {"5,200", "5us,", "-1us,1GB/s", "5us,1GB/s,2", "nan,inf", "5us,400Gb/s"}) {
    EXPECT_TRUE(mentions(refusal_of([&] { find_link(text); }), "--link takes")) << text;
  }
}

TEST(Links, ARunGivesTimesOnlyWhereItMeasuredEnough) {
  rankbench::Run run{.results = {all_reduce(2, 1, 8192, 10e-6), all_reduce(2, 1, 16384, 20e-6),
                                 all_reduce(2, 2, 8192, 90e-6), all_reduce(4, 2, 1 << 24, 1e-3)}};
  run.results.push_back(all_reduce(2, 1, 8192, 3e-6));
  run.results.back().provider = kPeerProvider;
  run.results.back().launches_per_sample = 100;
  const LinkProfile link = deserialize_link(serialize(link_of_run(run)));
  EXPECT_EQ(link.seconds_of(link.peer, {{8192, 1}}, 2), 3e-6);
  EXPECT_EQ(link.peer_calls_a_graph, 100);
  EXPECT_EQ(one_call(link, 2, 100), 10e-6);
  EXPECT_NEAR(one_call(link, 2, 12288).value_or(0), 15e-6, 1e-15);
  EXPECT_FALSE(one_call(link, 2, 1 << 20));
  EXPECT_FALSE(one_call(link, 4, 8192));
  EXPECT_NEAR(one_call(link, 4, 1 << 26).value_or(0), 4e-3, 1e-15);
  for (Record& record : run.results) record.status = Status::kWrong;
  EXPECT_TRUE(mentions(refusal_of([&] { link_of_run(run); }), "no timed all-reduce"));
}

TEST(Links, AgreeWithTheirSource) {
  const char* folder = std::getenv("RANKBENCH_SHARED_DATA");
  if (folder == nullptr) GTEST_SKIP() << "RANKBENCH_SHARED_DATA is not set";
  const std::map<std::string, std::string> names{{"h100_sxm", "nvlink-h100"},
                                                 {"h200_sxm", "nvlink-h200"},
                                                 {"a100_sxm", "nvlink-a100"},
                                                 {"b200_sxm", "nvlink-b200"},
                                                 {"gb200", "nvlink-gb200"},
                                                 {"l40s", "pcie-l40s"},
                                                 {"rtx_pro_6000_server", "pcie-rtx-pro-6000"}};
  std::map<std::tuple<std::string, bool, int, int64_t>, double> best;
  for (const char* file : {"/links/allreduce_h100_h200.csv", "/links/allreduce_other_gpus.csv"}) {
    std::ifstream table(std::string(folder) + file);
    for (std::string line; std::getline(table, line);) {
      const std::vector<std::string> cells =
          split(line, ',');  // system, impl, version, launch, gpus, bytes, latency_us
      if (!names.contains(cells.at(0)) || cells.at(3) == "eager") continue;
      double& least =
          best.try_emplace({names.at(cells[0]), cells[1] == "nccl", std::stoi(cells[4]), std::stol(cells[5])}, INFINITY)
              .first->second;
      least = std::min(least, std::stod(cells[6]));
    }
  }
  int compared = 0;
  for (const LinkProfile& link : link_profiles()) {
    for (const bool is_nccl : {true, false}) {
      for (const auto& [gpus, times] : (is_nccl ? link.library : link.peer).times) {
        for (const auto& [bytes, seconds] : times) {
          EXPECT_NEAR(seconds * 1e6, (best[{link.name, is_nccl, gpus, bytes}]), 1e-9) << link.name << " " << bytes;
          ++compared;
        }
      }
    }
  }
  EXPECT_EQ(compared, 20 * (18 + 13));
}

}  // namespace
}  // namespace rankbench
