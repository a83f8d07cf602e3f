// Tiny checkpoints of every family against Hugging Face transformers, at TP1 and, under mpirun, at the ranks' degree.
#include <fmt/format.h>

#include "decode/blocks/step_check.hpp"
#include "decode/engine/prefill.hpp"
#include "tests/support/decode.hpp"
#include "tests/support/device_test.hpp"
#include "tests/support/fixtures.hpp"

namespace rankbench {
namespace {

struct Reading {
  int batch;
  int prompt;  // positions that go through prefill; the rest are decoded
  int pass_tokens = kPassTokens;
  int lag = 0;  // steps that the second sequence starts after the first
};

/// E4M3 rounds each key and value by about 2.7%, and the fixtures' attention is sharp.
constexpr double kFp8CacheBound = 0.1;

class TransformersTest : public DeviceTest {
 protected:
  /// Over the prefill's logits and every step's.
  double largest_error(const std::string& name, const char* precision, const Reading& reading) {
    if (!communicator_) communicator_ = open_communicator(world_, device());
    const KnownLogits known = known_logits(name);
    DecodeSpec spec = spec_of(checkpoint_folder(name), fmt::format("tp{}:{}", world_.size(), precision), reading.prompt,
                              reading.batch, world_.rank());
    spec.capacity = static_cast<int>(known.tokens.front().size());
    spec.pass_tokens = reading.pass_tokens;
    const Decoder decoder(device(), spec);

    double largest = 0;
    const auto compare = [&](const Launch& launch, const std::vector<int>& positions) {
      launch();
      StepTrace trace;
      decoder.read_results(trace);
      for (int sequence = 0; sequence < spec.batch; ++sequence) {
        const double error = relative_distance(widen(gather_logits(spec, world_, trace, sequence)),
                                               known.logits[sequence][positions[sequence]]);
        largest = std::isnan(error) ? INFINITY : std::max(largest, error);
      }
    };
    std::vector<int32_t> prompts;
    for (int sequence = 0; sequence < spec.batch; ++sequence) {
      prompts.insert(prompts.end(), known.tokens[sequence].begin(), known.tokens[sequence].begin() + reading.prompt);
    }
    if (reading.prompt > 0)
      compare(Prefill(decoder, prompts).run(*communicator_), std::vector(spec.batch, reading.prompt - 1));
    const Launch step = decoder.record_step(*communicator_);
    for (int position = reading.prompt; position < spec.capacity; ++position) {
      std::vector<int32_t> tokens(spec.batch);
      std::vector<int> positions(spec.batch);
      for (int sequence = 0; sequence < spec.batch; ++sequence) {
        positions[sequence] = std::max(reading.prompt, position - sequence * reading.lag);
        tokens[sequence] = known.tokens[sequence][positions[sequence]];
      }
      decoder.set_input(tokens, positions);
      compare(step, positions);
    }
    return largest;
  }

  void expect_equal_logits(const std::vector<Reading>& readings) {
    int compared = 0;
    for (const std::string& name : checkpoint_names()) {
      const Model model = find_model(checkpoint_folder(name));
      const std::vector<int> degrees = valid_degrees(model);
      if (std::find(degrees.begin(), degrees.end(), world_.size()) == degrees.end()) continue;
      ++compared;
      for (const Reading& reading : readings) {
        // A sequence lags by repeating its first step, which a recurrent state allows only at position 0.
        if (reading.lag > 0 && reading.prompt > 0 && !model.delta_nets.layers.empty()) continue;
        EXPECT_LT(largest_error(name, "bf16", reading), kLogitBound)
            << name << ", batch " << reading.batch << ", prompt " << reading.prompt;
      }
    }
    EXPECT_EQ(compared, world_.size() <= 2 ? 21 : 1);
    if (world_.size() > 2) return;
    // Weights that are already in the arm's format lose nothing. An FP8 arm's prefill would quantise its activations.
    EXPECT_LT(largest_error("gpt-oss-mxfp4", "mxfp4", readings.front()), kLogitBound);
    EXPECT_LT(largest_error("llama-fp8", "fp8", {1, 0}), kLogitBound);
  }

  Group world_ = Group::world();

 private:
  std::unique_ptr<Communicator> communicator_;
};

// The windows are 6 positions, and sequences have 20.
TEST_P(TransformersTest, EveryFamilyGivesTheSameLogits) {
  expect_equal_logits({{1, 9}, {1, 0}, {2, 3}, {2, 20}, {2, 11, 4}, {2, 2, kPassTokens, 5}, {2, 0, kPassTokens, 3}});
}

TEST_P(TransformersTest, AnFp8ArmIsCloseThroughItsPrefill) {
  if (!multiplies_fp8()) return;
  const double error = largest_error("qwen3", "fp8", {2, 20});
  EXPECT_GT(error, kLogitBound);
  EXPECT_LT(error, 0.2);
}

TEST_P(TransformersTest, AnFp8CacheIsCloseThroughPrefillAndDecode) {
  for (const char* name : {"llama", "mistral", "qwen2", "qwen3", "phi3", "qwen3.5", "gemma3", "gemma4"}) {
    const Reading reading{2, 11, 4, find_model(checkpoint_folder(name)).delta_nets.layers.empty() ? 3 : 0};
    const double error = largest_error(name, "bf16+fp8-kv", reading);
    EXPECT_GT(error, largest_error(name, "bf16", reading)) << name;
    EXPECT_LT(error, kFp8CacheBound) << name;
  }
}

ON_CPU_AND_CUDA(TransformersTest);

class TransformersAcrossRanks : public TransformersTest {};

TEST_P(TransformersAcrossRanks, EveryFamilyGivesTheSameLogits) {
  if (world_.size() == 1) GTEST_SKIP() << "needs mpirun";
  expect_equal_logits({{1, 9}, {2, 17, 9}});
}

ON_CPU_AND_CUDA(TransformersAcrossRanks);

}  // namespace
}  // namespace rankbench
