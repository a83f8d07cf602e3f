#include "decode/blocks/step_check.hpp"
#include "decode/engine/footprint.hpp"
#include "decode/engine/logit_error.hpp"
#include "decode/engine/prefill.hpp"
#include "tests/support/decode.hpp"
#include "tests/support/device_test.hpp"
#include "tests/support/fixtures.hpp"
#include "tests/support/text.hpp"

namespace rankbench {
namespace {

class DecoderTest : public DeviceTest {
 protected:
  Communicator& alone() {
    if (!alone_) alone_ = open_disconnected(device());
    return *alone_;
  }

  static Check check(const Decoder& decoder, const StepTrace& trace) {
    return check_step(decoder.state(), Group::world(), trace);
  }

 private:
  std::unique_ptr<Communicator> alone_;
};

TEST_P(DecoderTest, EveryStageOfAStepMatchesFp64) {
  for (const char* name : {"tiny-moe", "tiny-dense"}) {
    for (const auto& [arm, context, batch] : {std::tuple{"tp1:bf16", 0, 1},
                                              {"tp1:fp8", 300, 1},
                                              {"tp4:mxfp4+fp8-head", 17, 1},
                                              {"tp8:fp8+w8a8", 40, 1},
                                              {"tp2:fp8", 40, 3},
                                              {"tp2:fp8+w8a8+fp8-kv", 40, 3},
                                              {"tp1:bf16+fp8-kv", 300, 1},
                                              {"tp4:bf16", 5, 64},
                                              {"tp8:fp8+w8a8", 20, kMostBatch}}) {
      const DecodeSpec spec = spec_of(name, arm, context, batch);
      if (spec.arm.fp8_activations && !multiplies_fp8()) continue;
      const FilledDecoder decoder(device(), spec);
      EXPECT_TRUE(passes(check(decoder, decoder.forced_step(alone(), 0)))) << name << " " << arm;
    }
  }
}

TEST_P(DecoderTest, EveryStageOfAPrefillMatchesFp64) {
  for (const auto& [name, arm, context, batch, pass_tokens] : {std::tuple{"tiny-moe", "tp2:fp8", 300, 1, kPassTokens},
                                                               {"tiny-moe", "tp4:mxfp4", 7, 5, 16},
                                                               {"tiny-moe", "tp2:bf16+fp8-kv", 47, 2, 30},
                                                               {"tiny-dense", "tp2:bf16", 170, 2, 100},
                                                               {"tiny-dense", "tp4:fp8", 17, 1, 16}}) {
    DecodeSpec spec = spec_of(name, arm, context, batch);
    if (spec.arm.precision == kFp8 && !multiplies_fp8()) continue;
    spec.pass_tokens = pass_tokens;
    const Decoder decoder(device(), spec);
    EXPECT_TRUE(passes(check(decoder, Prefill(decoder).trace(alone())))) << name << " " << arm;
  }
}

const std::vector<std::string> kHybridsAndGemmas{"qwen3.5", "qwen3.5-moe", "qwen3-next",
                                                 "gemma3",  "gemma4",      "gemma4-moe"};

std::string with_synthetic_weights(const std::string& name) { return checkpoint_folder(name) + "/config.json"; }

TEST_P(DecoderTest, EveryStageOfQwensHybridsAndOfGemmaMatchesFp64) {
  for (const std::string& name : kHybridsAndGemmas) {
    for (const auto& [arm, batch] :
         {std::pair{"tp1:bf16", 1}, {"tp2:fp8+w8a8+fp8-kv", 3}, {"tp2:mxfp4+fp8-head", 20}}) {
      DecodeSpec spec = spec_of(batch == 1 ? checkpoint_folder(name) : with_synthetic_weights(name), arm, 50, batch);
      if (spec.arm.fp8_activations && !multiplies_fp8()) continue;
      spec.pass_tokens = batch == 3 ? 35 : 200;
      const FilledDecoder decoder(device(), spec);
      EXPECT_TRUE(passes(check(decoder, decoder.forced_step(alone(), 0)))) << name << " " << arm;
      EXPECT_TRUE(passes(check(decoder, Prefill(decoder).trace(alone())))) << name << " " << arm;
    }
    EXPECT_TRUE(
        FilledDecoder(device(), spec_of(with_synthetic_weights(name), "tp1:fp8", 9, 2)).graph_equals_eager(alone(), 9))
        << name;
  }
}

TEST_P(DecoderTest, TheRunTimeCheckCatchesDamageToADeltaNetOrAPostNorm) {
  const FilledDecoder hybrid(device(), spec_of(with_synthetic_weights("qwen3.5-moe"), "tp1:bf16", 9));
  StepTrace trace = hybrid.forced_step(alone(), 0);
  hybrid.state().rewind();
  EXPECT_TRUE(mentions(check(hybrid, trace).worst, "layer 0's"));  // whose state is then a step behind
  EXPECT_EQ(hybrid.forced_step(alone(), 0).logits, trace.logits);
  EXPECT_TRUE(passes(check(hybrid, trace)));
  trace.tokens[0].blocks[0].foreseen["recalled"][3] += 0.5;
  EXPECT_TRUE(mentions(check(hybrid, trace).worst, "delta rule"));

  const FilledDecoder gemma(device(), spec_of(with_synthetic_weights("gemma4-moe"), "tp1:bf16", 9));
  trace = gemma.forced_step(alone(), 0);
  trace.tokens[0].blocks[4].buffers[kDenseTermBuffer][3] += 1;
  EXPECT_TRUE(mentions(check(gemma, trace).worst, "after the MLP's norm"));
}

TEST_P(DecoderTest, GraphEqualsEager) {
  for (const char* name : {"tiny-moe", "tiny-dense"}) {
    EXPECT_TRUE(FilledDecoder(device(), spec_of(name, "tp1:fp8", 250)).graph_equals_eager(alone(), kTestSteps)) << name;
    EXPECT_TRUE(FilledDecoder(device(), spec_of(name, "tp1:bf16", 140, 40)).graph_equals_eager(alone(), 2)) << name;
  }
}

TEST_P(DecoderTest, EveryPrecisionHoldsTheSameModel) {
  const LogitSample baseline =
      sample_logits(FilledDecoder(device(), spec_of("tiny-moe", "tp1:bf16", 40)), Group::world(), alone(), nullptr);
  // Unrelated models would be 1.4 apart; E4M3 rounds each weight by about 2.7%, and E2M1 by 12%.
  for (const auto& [arm, batch, least, most] : {std::tuple{"tp1:fp8", 1, 0.02, 0.15},
                                                {"tp1:fp8+w8a8", 1, 0.02, 0.15},
                                                {"tp1:bf16+fp8-kv", 1, 0.003, 0.05},
                                                {"tp1:mxfp4", 1, 0.1, 0.4},
                                                {"tp1:bf16+fp8-head", 1, 0.02, 0.04},
                                                {"tp1:bf16", 5, 0.0, kLogitBound}}) {
    const DecodeSpec spec = spec_of("tiny-moe", arm, 40, batch);
    if (spec.arm.fp8_activations && !multiplies_fp8()) continue;
    const FilledDecoder decoder(device(), spec);
    const double error = logit_error(sample_logits(decoder, Group::world(), alone(), &baseline), baseline);
    EXPECT_GE(error, least) << arm;
    EXPECT_LT(error, most) << arm;
    EXPECT_GT(decoder.take_distinct_experts(), 5);
  }
}

TEST_P(DecoderTest, RealWeightsAreComparedOnTheirOwnText) {
  const auto sample = [&](const char* arm, int context, const LogitSample* baseline) {
    return sample_logits(FilledDecoder(device(), spec_of(checkpoint_folder("qwen3"), arm, context)), Group::world(),
                         alone(), baseline);
  };
  const LogitSample baseline = sample("tp1:bf16", 30, nullptr);
  const auto first_step = std::span(baseline.logits).first(baseline.logits.size() / kComparedSteps);
  EXPECT_EQ(baseline.tokens[1], std::max_element(first_step.begin(), first_step.end()) - first_step.begin());
  EXPECT_EQ(sample("tp1:bf16", 0, nullptr).logits, baseline.logits);
  EXPECT_EQ(sample("tp1:mxfp4", 30, &baseline).tokens, baseline.tokens);
}

TEST_P(DecoderTest, RoutesCanBeImposedWhateverTheSoftmaxCovers) {
  for (const bool renormalise : {true, false}) {
    DecodeSpec spec = spec_of("tiny-moe", "tp1:bf16", 3);
    spec.model.renormalise = renormalise;
    const FilledDecoder decoder(device(), spec);
    const StepTrace natural = decoder.forced_step(alone(), 0);
    const Routes own = natural.tokens.front().routes();
    EXPECT_EQ(decoder.forced_step(alone(), 0, &own).logits, natural.logits);
    Routes others;
    for (int layer = 0; layer < spec.model.layers; ++layer) others.insert(others.end(), {1, 6});
    Routes taken = decoder.forced_step(alone(), 0, &others).tokens.front().routes();
    for (auto pair = taken.begin(); pair != taken.end(); pair += 2) std::sort(pair, pair + 2);
    EXPECT_EQ(taken, others);
  }
}

TEST_P(DecoderTest, TheRunTimeCheckCatchesDamageToAnyStage) {
  const FilledDecoder decoder(device(), spec_of("tiny-moe", "tp1:bf16", 40, 2));
  const StepTrace right = decoder.forced_step(alone(), 0);
  EXPECT_TRUE(passes(check(decoder, right)));

  using Damage = void (*)(StepTrace&);
  const std::vector<std::pair<const char*, Damage>> damages{
      {"embedding", [](StepTrace& trace) { trace.tokens[0].id ^= 1; }},
      {"QKV", [](StepTrace& trace) { trace.tokens[1].blocks[6].buffers["qkv"][0] = NAN; }},
      {"attention", [](StepTrace& trace) { trace.tokens[0].blocks[0].buffers["attended"][70] += 0.2; }},
      {"cached key", [](StepTrace& trace) { trace.next_positions[0] = 1 + (trace.tokens[0].position = 39); }},
      {"all-reduce", [](StepTrace& trace) { trace.tokens[1].blocks[1].summed[5] += 0.5; }},
      {"after the MLP",
       [](StepTrace& trace) {
         BlockTrace& mlp = trace.tokens[1].blocks[1];
         mlp.after = mlp.summed = mlp.partial = mlp.before;
       }},
      {"activations", [](StepTrace& trace) { trace.tokens[1].blocks[7].buffers["activations"].back() += 1; }},
      {"wrong experts", [](StepTrace& trace) { std::ranges::fill(trace.tokens[0].blocks[7].buffers["experts"], 0); }},
      {"changed the stream early", [](StepTrace& trace) { trace.tokens[0].blocks[5].after[0] += 1; }},
      {"logit", [](StepTrace& trace) { trace.logits.back() += 0.01F; }},
      {"logit", [](StepTrace& trace) { trace.logits[1001] = NAN; }},
      {"fed back", [](StepTrace& trace) { trace.next_tokens[1] ^= 1; }},
      {"position", [](StepTrace& trace) { --trace.next_positions[1]; }}};
  for (const auto& [stage, damage] : damages) {
    StepTrace trace = right;
    damage(trace);
    const Check result = check(decoder, trace);
    EXPECT_FALSE(result.passed()) << stage;
    EXPECT_TRUE(mentions(result.worst, stage));
  }
}

TEST_P(DecoderTest, TheRunTimeCheckCoversAKindOfLayerThatIsOnlyInTheMiddle) {
  DecodeSpec spec = spec_of("tiny-moe", "tp1:bf16", 40);
  spec.model.windows = {0, 0, 9, 0};
  const FilledDecoder decoder(device(), spec);
  StepTrace trace = decoder.forced_step(alone(), 0);
  EXPECT_TRUE(passes(check(decoder, trace)));
  trace.tokens[0].blocks[4].buffers["attended"][70] += 0.5;
  EXPECT_TRUE(mentions(check(decoder, trace).worst, "layer 2's"));
}

TEST_P(DecoderTest, TheRunTimeCheckCoversTokensWhoseWindowAPromptOverwrote) {
  DecodeSpec spec = spec_of("tiny-moe", "tp1:bf16", 100);
  spec.pass_tokens = 60;
  const Decoder decoder(device(), spec);
  StepTrace trace = Prefill(decoder).trace(alone());
  EXPECT_TRUE(passes(check(decoder, trace)));
  trace.tokens[0].blocks[0].buffers["attended"][70] += 0.5;
  EXPECT_TRUE(mentions(check(decoder, trace).worst, "layer 0's attention (sequence 0, position 60)"));
}

TEST_P(DecoderTest, TakesNoMoreMemoryThanItAsksFor) {
  for (const char* arm : {"tp1:bf16", "tp4:fp8", "tp4:mxfp4", "tp2:fp8+fp8-kv"}) {
    const DecodeSpec spec = spec_of("tiny-moe", arm, 40, 2);
    const Decoder decoder(device(), spec);
    int64_t taken = 0;
    for (const MemoryRange& range : decoder.ranges()) taken += range.bytes;
    const Footprint footprint = footprint_of(spec);
    EXPECT_GE(taken, footprint.weight_bytes + footprint.cache_bytes);
    EXPECT_LE(taken, 1.1 * static_cast<double>(footprint.weight_bytes + footprint.cache_bytes));
  }
}

ON_CPU_AND_CUDA(DecoderTest);

TEST(PromptPasses, CoverEveryTokenOnceInAtMostTwoShapes) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const auto draw = [&](int index, int most) { return 1 + static_cast<int>(random_bits(seed, index) % most); };
    const DecodeSpec spec{.batch = draw(0, 9), .context = draw(1, 50), .pass_tokens = draw(2, 70)};
    std::set<std::pair<int, int>> shapes;
    int next = 0;
    for (const auto& [start, shape] : plan_passes(spec)) {
      ASSERT_EQ(start.sequence * spec.context + start.position, next);
      ASSERT_TRUE(shape.tokens() <= spec.pass_tokens && (shape.sequences == 1 || shape.positions == spec.context));
      next += shape.tokens();
      shapes.emplace(shape.sequences, shape.positions);
    }
    ASSERT_EQ(next, spec.batch * spec.context);
    ASSERT_LE(shapes.size(), 2);
  }
}

}  // namespace
}  // namespace rankbench
