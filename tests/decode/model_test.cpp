#include <cstdlib>
#include <fstream>

#include "core/check.hpp"
#include "core/text.hpp"
#include "decode/link.hpp"
#include "decode/reference_model.hpp"
#include "tests/support/decode.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/text.hpp"

namespace rankbench {
namespace {

Footprint footprint(const char* name, Format precision, int degree = 1) {
  return footprint_of(tiny_spec(name, precision, 0, degree));
}

TEST(Presets, HaveThePublishedParameterCounts) {
  EXPECT_EQ(footprint("gpt-oss-20b", kBf16).parameters, 20'914'757'184);
  EXPECT_EQ(footprint("gpt-oss-20b", kBf16).parameters_per_token, 3'608'307'264);
  EXPECT_EQ(footprint("llama-3.1-8b", kBf16).parameters, 8'030'261'248);
  EXPECT_EQ(footprint("llama-3.1-8b", kBf16).parameters_per_token, 7'504'924'672);
}

TEST(Presets, ReadTheExpectedBytesAToken) {
  EXPECT_NEAR(footprint("gpt-oss-20b", kFp8).weight_bytes_per_token, 4.19e9, 0.01e9);
  EXPECT_NEAR(footprint("gpt-oss-20b", kBf16, 2).weight_bytes_per_token, 3.61e9, 0.01e9);
}

TEST(Shards, RefuseADegreeThatDoesNotDivideTheModel) {
  EXPECT_TRUE(
      mentions(refusal_of([] { shard_of(find_model("GPT-OSS-20B"), 3, 0); }), "the degrees that do are 1, 2, 4, 8"));
  EXPECT_EQ(shard_of(find_model("gpt-oss-20b"), 8, 7).mlp_width, 360);
}

TEST(Arms, ParseInAnyCaseAndRefuseTheRest) {
  EXPECT_EQ(parse_arms("TP1:FP8, tp2:bf16"), (std::vector<Arm>{{1, kFp8}, {2, kBf16}}));
  for (const char* text :
       {"", "tp0:fp8", "tp-1:fp8", "tp2", "2:fp8", "tp2:q4_k", "tp1:fp8,", "tp1:fp8:x", "tp4294967297:fp8"}) {
    EXPECT_TRUE(mentions(refusal_of([&] { parse_arms(text); }), "is not an arm"));
  }
  EXPECT_TRUE(mentions(refusal_of([] { parse_arms("tp1:fp8,tp1:fp8"); }), "twice"));
}

TEST(ReferenceModel, HasTheLayerMathsOfHuggingFaceTransformers) {
  for (const char* name : {"tiny-moe", "tiny-dense"}) {
    const KnownLogits known = known_logits(name);
    const DecodeSpec spec = tiny_spec(name, kBf16, 0);
    const std::vector<double> frequencies = spec.model.rope.frequencies(spec.model.head_dim);
    ASSERT_EQ(frequencies.size(), known.frequencies.size());
    for (size_t i = 0; i < frequencies.size(); ++i) EXPECT_NEAR(frequencies[i] / known.frequencies[i], 1, 1e-5) << i;
    EXPECT_NEAR(spec.model.rope.amplitude(), known.amplitude, 1e-12);

    ReferenceModel reference(spec);
    for (int step = 0; step < std::ssize(known.tokens); ++step) {
      const std::vector<double> logits = reference.forward(known.tokens[step], step, known.routes[step], kTieMargin);
      std::vector<double> sampled;
      for (size_t i = 0; i < logits.size(); i += known.stride) sampled.push_back(logits[i]);
      // Not closer, because transformers' cache was f32 and ours is BF16.
      ASSERT_LT(relative_distance(sampled, known.logits[step]), 0.01) << name << ", step " << step;
    }
  }
}

TEST(Links, InterpolateAndNeverGuess) {
  const LinkProfile& link = find_link("nvlink-h100");
  EXPECT_NEAR(link.all_reduce_seconds(2, 6144).value_or(0), (6.46e-6 + 6.77e-6) / 2, 1e-12);
  EXPECT_FALSE(link.all_reduce_seconds(3, 6144));
  EXPECT_FALSE(link.all_reduce_seconds(2, 1 << 20));
  EXPECT_NEAR(link.seconds_per_token(find_model("llama-3.1-8b"), 2).value_or(0), 64 * 6.77e-6 + 5.85e-6, 1e-12);
  EXPECT_EQ(link_of_gpu("NVIDIA H100 80GB HBM3"), &link);
  for (const char* name : {"NVIDIA H100 PCIe", "NVIDIA H100 NVL", "NVIDIA H200 NVL", "NVIDIA GH200 480GB"})
    EXPECT_EQ(link_of_gpu(name), nullptr);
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
    if (!seconds) continue;
    EXPECT_NEAR(*seconds * 1e6, std::stod(cells[6]), 1e-9) << line;
    ++compared;
  }
  EXPECT_EQ(compared, 48);
}

}  // namespace
}  // namespace rankbench
