#include "decode/logit_error.hpp"
#include "decode/reference_model.hpp"
#include "decode/step_check.hpp"
#include "tests/support/decode.hpp"
#include "tests/support/device_test.hpp"

namespace rankbench {
namespace {

class DecoderTest : public DeviceTest {
 protected:
  Communicator& alone() {
    if (!alone_) alone_ = open_communicator(Group::world(), device());
    return *alone_;
  }

 private:
  std::unique_ptr<Communicator> alone_;
};

TEST_P(DecoderTest, LogitsEqualThoseOfTheFp64ForwardPass) {
  for (const auto& [name, precision, context, steps] : {std::tuple{"tiny-moe", kBf16, 0, kTestSteps},
                                                        {"tiny-moe", kFp8, 100, 4},
                                                        {"tiny-dense", kBf16, 100, 4},
                                                        {"tiny-dense", kFp8, 0, 8}}) {
    const DecodeSpec spec = tiny_spec(name, precision, context);
    Decoder decoder(device(), spec);
    ReferenceModel reference(spec);
    for (int step = 0; step < steps; ++step) {
      const StepTrace trace = forced_step(decoder, alone(), step);
      const std::vector<double> expected =
          reference.forward(trace.before.token, trace.before.position, trace.routes, kTieMargin);
      ASSERT_LT(relative_distance(widen(trace.logits), expected), kLogitBound)
          << name << " " << precision.name() << ", step " << step;
    }
  }
}

TEST_P(DecoderTest, GraphEqualsEager) {
  for (const char* name : {"tiny-moe", "tiny-dense"}) {
    Decoder decoder(device(), tiny_spec(name, kFp8, 40));
    EXPECT_TRUE(graph_equals_eager(decoder, alone(), kTestSteps)) << name;
  }
}

TEST_P(DecoderTest, Fp8HoldsTheSameModelAsBf16) {
  Decoder bf16(device(), tiny_spec("tiny-moe", kBf16, 40));
  Decoder fp8(device(), tiny_spec("tiny-moe", kFp8, 40));
  const LogitSample baseline = sample_logits(bf16, Group::world(), alone(), nullptr);
  const LogitSample sample = sample_logits(fp8, Group::world(), alone(), &baseline);
  // Unrelated models would be 1.4 apart; E4M3 rounds each weight by about 2.7%.
  EXPECT_LT(logit_error(sample, baseline), 0.15);
  EXPECT_GT(logit_error(sample, baseline), 0.02);
  EXPECT_GT(fp8.take_distinct_experts(), 5);
}

TEST_P(DecoderTest, TheRunTimeCheckCatchesDamageToAnyStage) {
  const DecodeSpec spec = tiny_spec("tiny-moe", kBf16, 40);
  Decoder decoder(device(), spec);
  const StepTrace right = forced_step(decoder, alone(), 0);
  EXPECT_TRUE(passes(check_step(spec, Group::world(), right)));

  using Damage = void (*)(StepTrace&);
  const std::vector<Damage> damages{[](StepTrace& trace) { trace.before.token ^= 1; },
                                    [](StepTrace& trace) { trace.layers[0].attended[70] += 0.2; },
                                    [](StepTrace& trace) { trace.layers[3].after_attention = trace.layers[3].input; },
                                    [](StepTrace& trace) { trace.layers[0].output[5] += 0.5; },
                                    [](StepTrace& trace) { trace.routes[3][0] = trace.routes[3][1]; },
                                    [](StepTrace& trace) { trace.logits.back() += 0.01F; },
                                    [](StepTrace& trace) { trace.logits[1001] = NAN; },
                                    [](StepTrace& trace) { trace.after.token ^= 1; },
                                    [](StepTrace& trace) { --trace.after.position; }};
  for (size_t i = 0; i < damages.size(); ++i) {
    StepTrace trace = right;
    damages[i](trace);
    EXPECT_FALSE(check_step(spec, Group::world(), trace).passed()) << "damage " << i;
  }
}

TEST_P(DecoderTest, TakesNoMoreMemoryThanItAsksFor) {
  const DecodeSpec spec = tiny_spec("tiny-moe", kFp8, 40, 4);
  const Decoder decoder(device(), spec);
  int64_t taken = 0;
  for (const MemoryRange& range : decoder.ranges()) taken += range.bytes;
  const Footprint footprint = footprint_of(spec);
  EXPECT_GE(taken, footprint.weight_bytes + footprint.cache_bytes);
  EXPECT_LE(taken, Decoder::bytes_needed(device(), spec));
}

ON_CPU_AND_CUDA(DecoderTest);

}  // namespace
}  // namespace rankbench
