#include "decode/engine/footprint.hpp"
#include "tests/support/decode.hpp"
#include "tests/support/text.hpp"

namespace rankbench {
namespace {

Footprint footprint(const char* name, const char* arm = "tp1:bf16") { return footprint_of(spec_of(name, arm, 0)); }

TEST(Presets, HaveThePublishedParameterCounts) {
  EXPECT_EQ(footprint("gpt-oss-20b").parameters, 20'914'757'184);
  EXPECT_EQ(footprint("gpt-oss-20b").parameters_per_token, 3'608'307'264);
  EXPECT_EQ(footprint("llama-3.1-8b").parameters, 8'030'261'248);
  EXPECT_EQ(footprint("llama-3.1-8b").parameters_per_token, 7'504'924'672);
  EXPECT_EQ(footprint("llama-3.2-1b").parameters, 1'235'814'400);
}

TEST(Presets, ReadTheExpectedBytesAToken) {
  EXPECT_NEAR(footprint("gpt-oss-20b", "tp1:fp8").weight_bytes_per_token, 4.19e9, 0.01e9);
  EXPECT_NEAR(footprint("gpt-oss-20b", "tp1:mxfp4").weight_bytes_per_token, 3.71e9, 0.01e9);
  EXPECT_NEAR(footprint("gpt-oss-20b", "tp2:bf16").weight_bytes_per_token, 3.61e9, 0.01e9);
}

TEST(Presets, ATiedHeadTakesMemoryOnlyInAnotherPrecision) {
  EXPECT_EQ(footprint("llama-3.2-1b").weight_bytes, 2 * 1'235'814'400L);
  EXPECT_EQ(footprint("llama-3.2-1b", "tp1:bf16+fp8-head").weight_bytes, 2 * 1'235'814'400L + 128'256L * (2048 + 4));
}

TEST(Presets, CacheOnlyTheWindowOfASlidingLayer) {
  constexpr int64_t kPositions = 12 * (32'000 + kTestSteps) + 12 * 128;
  const DecodeSpec spec = spec_of("gpt-oss-20b", "tp1:mxfp4", 32'000, 64);
  EXPECT_EQ(footprint_of(spec).cache_bytes, 64 * kPositions * 8 * 64 * 2 * 2);
  EXPECT_LT(bytes_needed(spec, Phase::kDecode, true), 66e9);
  EXPECT_EQ(footprint_of(spec_of("gpt-oss-20b", "tp1:mxfp4+fp8-kv", 32'000, 64)).cache_bytes,
            64 * kPositions * 8 * 64 * 2);
}

TEST(Presets, TpHalvesARecurrentStateThatFp8DoesNot) {
  constexpr int64_t kMatrices = int64_t{48} * 48 * 128 * 128 * 4;
  constexpr int64_t kHistories = int64_t{48} * 10240 * 4 * 2;
  EXPECT_EQ(footprint("qwen3.5-27b", "tp1:fp8+fp8-kv").recurrent_bytes, kMatrices + kHistories);
  EXPECT_EQ(footprint("qwen3.5-27b", "tp2:bf16").recurrent_bytes, (kMatrices + kHistories) / 2);
  EXPECT_EQ(state_bytes_moved(spec_of("qwen3.5-27b", "tp1:bf16", 100), 100),
            2 * kMatrices + kHistories + 16 * 100 * 2 * 4 * 256 * 2);
  EXPECT_EQ(valid_degrees(find_model("qwen3.5-27b")), (std::vector{1, 2, 4, 8}));
}

TEST(Presets, GemmasExpertsTakeAThirdAllReduce) {
  EXPECT_EQ(all_reduces_per_token(spec_of("gemma-3-27b", "tp2:bf16", 0)), 2 * 62);
  EXPECT_EQ(all_reduces_per_token(spec_of("gemma-4-26b-a4b", "tp2:bf16", 0)), 3 * 30);
}

TEST(Shards, RefuseADegreeThatDoesNotDivideTheModel) {
  EXPECT_TRUE(mentions(refusal_of([] { spec_of("GPT-OSS-20B", "tp3:bf16", 0); }),
                       "the degrees that do are 1, 2, 4, 8, 16, 32, 64"));
  EXPECT_EQ(valid_degrees({.heads = 28, .kv_heads = 4, .vocabulary = 99}), (std::vector{1, 2, 4, 28}));
}

TEST(Shards, ArePaddedToWholeBlocksAndRepeatKvHeads) {
  for (const auto& [arm, width, last] :
       {std::tuple{"tp8:bf16", 360, 360}, {"tp8:fp8", 368, 304}, {"tp8:mxfp4", 384, 192}}) {
    const MlpShare share = mlp_share(2880, parse_arms(arm).front(), 7);
    EXPECT_EQ(share.width, width);
    EXPECT_EQ(share.columns.count, last);
  }
  for (int index = 0; index < 8; ++index) {
    const Shard shard = spec_of("qwen3-30b-a3b", "tp8:fp8", 0, 1, index).shard;
    EXPECT_EQ(shard.share_of(4).first, shard.share_of(32).first / 8);
    EXPECT_EQ(shard.share_of(4).count, 1);
  }
}

TEST(Shards, CoverAnyWidthAndVocabularyOnce) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const auto draw = [&](int index) { return 8 + static_cast<int>(random_bits(seed, index) % 500); };
    const Model model{.heads = 8, .kv_heads = 2, .mlp_width = draw(0), .vocabulary = draw(1)};
    const Arm arm{1 << (seed % 4), std::array{kBf16, kFp8, kMxfp4}[seed % 3]};
    int columns = 0;
    int tokens = 0;
    for (int index = 0; index < arm.degree; ++index) {
      const Shard shard = shard_of(model, arm, index);
      const Slice mlp = mlp_share(model.mlp_width, arm, index).columns;
      ASSERT_TRUE(mlp.count == 0 || mlp.first == columns);
      ASSERT_TRUE(shard.vocabulary.first == tokens && shard.vocabulary.count > 0);
      columns += mlp.count;
      tokens += shard.vocabulary.count;
    }
    ASSERT_EQ(columns, model.mlp_width);
    ASSERT_EQ(tokens, model.vocabulary);
  }
}

TEST(Arms, ParseInAnyCaseAndRefuseTheRest) {
  EXPECT_EQ(parse_arms("TP1:FP8, tp2:bf16,tp4:mxfp4+FP8-head,tp1:fp8+w8a8"),
            (std::vector<Arm>{{1, kFp8}, {2, kBf16}, {4, kMxfp4, true}, {1, kFp8, false, true}}));
  for (const char* text : {"", "tp0:fp8", "tp-1:fp8", "tp2", "2:fp8", "tp2:q4_k", "tp1:fp8,", "tp1:fp8:x",
                           "tp4294967297:fp8", "tp1:fp8+", "tp1:fp8+fast", "tp1:bf16+w8a8"}) {
    EXPECT_TRUE(mentions(refusal_of([&] { parse_arms(text); }), "is not an arm"));
  }
  EXPECT_TRUE(mentions(refusal_of([] { parse_arms("tp1:fp8,tp1:fp8"); }), "twice"));
}

TEST(Arms, FlagsLeaveBf16Alone) {
  EXPECT_EQ(with_options(parse_arms("tp1:fp8,tp1:mxfp4,tp2:bf16"), true, true),
            parse_arms("tp1:fp8+w8a8+fp8-head,tp1:mxfp4+fp8-head,tp2:bf16"));
  EXPECT_TRUE(mentions(refusal_of([] { with_options(parse_arms("tp2:bf16"), true, false); }), "--fp8-head is for"));
}

TEST(Arms, DefaultsThatAFlagMakesAlikeCountOnce) {
  EXPECT_EQ(default_arms(true, false, false), parse_arms("tp1:fp8,tp1:fp8+w8a8,tp2:bf16,tp2:bf16+nccl"));
  EXPECT_EQ(default_arms(true, true, true), parse_arms("tp1:fp8+w8a8+fp8-head,tp2:bf16,tp2:bf16+nccl"));
  EXPECT_EQ(default_arms(false, false, false), parse_arms("tp1:fp8,tp2:bf16"));
  EXPECT_EQ(parse_arms("tp2:fp8+NCCL+FP8-KV+w8a8").front().name(), "tp2:fp8+w8a8+fp8-kv+nccl");
  EXPECT_TRUE(mentions(refusal_of([] { parse_arms("tp1:fp8+nccl"); }), "TP1 has none"));
}

}  // namespace
}  // namespace rankbench
