// Project and FeedForward, at token counts and shapes that reach each of a GPU's kernels and their ragged edges.
#include <fmt/format.h>

#include <numeric>

#include "decode/blocks/step_check.hpp"
#include "kernels/linear/linear.hpp"
#include "kernels/moe/reference.hpp"
#include "kernels/weights/quantise.hpp"
#include "tests/support/device_test.hpp"

namespace rankbench {
namespace {

using reference::Vector;

constexpr float kEpsilon = 1e-5F;
constexpr int kSampled = 40;

struct Recipe {
  Format format;
  bool in_fp8 = false;
};

Tensor synthetic_tensor(Format format, int stacked, int rows, int cols, float deviation) {
  return {"", format, stacked, 1, rows, cols, rows, cols, [=](int which) {
            return std::vector<WeightPart>{
                {Synthetic{static_cast<uint64_t>(which + rows + cols), cols, deviation}, rows, cols}};
          }};
}

Vector row_of(const Vector& values, int64_t row, int64_t width) {
  return {values.begin() + row * width, values.begin() + (row + 1) * width};
}

/// A matrix with a bias, on the device and for the reference.
class TestMatrix {
 public:
  TestMatrix(Device& device, Format format, int stacked, int rows, int cols)
      : tensors{synthetic_tensor(format, stacked, rows, cols, 2 / std::sqrt(static_cast<float>(cols))),
                synthetic_tensor(kBf16, stacked, rows, 1, 0.3F)},
        weights(upload(device, tensors.weights)) {
    weights.bias = static_cast<Bf16Bits*>(upload(device, tensors.bias).data);
  }

 private:
  Weights upload(Device& device, const Tensor& tensor) {
    const int64_t rows = int64_t{tensor.stacked} * tensor.rows;
    const auto allocate = [&](int64_t bytes) { return memory_.emplace_back(device, bytes).data(); };
    const Weights matrix{tensor.format, rows, tensor.cols,
                         allocate(weight_bytes(device, WeightLayout::kRows, tensor.format, rows, tensor.cols)),
                         tensor.format == kFp8 ? reinterpret_cast<float*>(allocate(4 * rows)) : nullptr};
    if (tensor.format == kMxfp4) memory_.back().fill_bytes(0);
    for (int which = 0; which < tensor.stacked; ++which) {
      WeightPart part = tensor.parts(which).front();
      part.first_row = int64_t{which} * tensor.rows;
      device.run(Quantise{part, matrix});
    }
    return matrix;
  }

  std::vector<Array<uint8_t>> memory_;

 public:
  LinearTensors tensors;
  Weights weights;
};

class ProjectionTest : public DeviceTest {
 protected:
  std::vector<Recipe> recipes() {
    std::vector<Recipe> all{{kBf16}, {kFp8}, {kMxfp4}};
    if (multiplies_fp8()) all.push_back({kFp8, true});
    return all;
  }

  Check check_project(Recipe recipe, int rows, int cols, int tokens, bool normed, float deviation = 1) {
    const TestMatrix matrix(device(), recipe.format, 1, rows, cols);
    const Array<Bf16Bits> values = random_bf16(1, tokens * cols, deviation);
    const Array<Bf16Bits> gain = random_bf16(2, cols, 0.2F, 1);
    const Array<float> output(device(), int64_t{tokens} * rows + 1);
    device().run(
        Project{matrix.weights,
                {values.data(), tokens, normed ? gain.data() : nullptr, kEpsilon, recipe.in_fp8, tokens > kMostBatch},
                {.values = output.data()}});

    const std::string what = fmt::format("{}{} {}x{}, {} tokens, row", recipe.format.name(),
                                         recipe.in_fp8 ? " W8A8" : "", rows, cols, tokens);
    const std::vector<float> actual = output.download();
    const Vector inputs = widen(values.download());
    const Vector biases = reference::column_of(matrix.tensors.bias);
    // cuBLASLt adds FP8 products in fewer bits than f32 has.
    Comparison comparison("fp64", recipe.in_fp8 && device().info().is_gpu() ? 0x1p-12 : reference::kDotBound);
    for (const int64_t token : reference::sample_indices(tokens, 4, 0)) {
      const std::vector<int64_t> sampled = reference::sample_indices(rows, kSampled, token);
      const Vector input = reference::matrix_inputs(
          row_of(inputs, token, cols), normed ? widen(gain.download()) : Vector{}, kEpsilon, recipe.in_fp8);
      const std::vector<reference::Dot> expected = reference::project({matrix.tensors.weights, {}}, 0, input, sampled);
      for (size_t i = 0; i < sampled.size(); ++i) {
        const double bias = biases[sampled[i]];
        const double rounding = (tokens > kMostBatch ? reference::kBf16Rounding * std::abs(expected[i].value) : 0) +
                                0x1p-23 * std::abs(bias);
        comparison.add(what, sampled[i], actual[token * rows + sampled[i]], expected[i].value + bias,
                       expected[i].magnitude, rounding);
      }
    }
    comparison.require(
        std::count_if(actual.begin(), actual.end(), [](float value) { return std::isnan(value); }) == 1 &&
            std::isnan(actual.back()),
        what + "s were left out, or written past the end");
    return comparison.result();
  }

  /// `favourite`, if given, is among every token's experts. A shared expert comes with GELU and with scales.
  Check check_feed_forward(Recipe recipe, Router router, int hidden, int width, int tokens,
                           std::optional<int> favourite = {}) {
    const TestMatrix gate_up(device(), recipe.format, router.experts, 2 * width, hidden);
    const TestMatrix down(device(), recipe.format, router.experts, hidden, width);
    const Array<Bf16Bits> stream = random_bf16(1, tokens * hidden, 0.3F);
    const Array<Bf16Bits> gain = random_bf16(2, hidden, 0.2F, 1);
    const int pitch = router.logit_pitch();
    const Array<float> logits = random_floats(3, tokens * pitch);
    for (int token = 0; favourite && token < tokens; ++token) logits.upload({5}, token * pitch + *favourite);
    const Array<Bf16Bits> scales = random_bf16(4, router.experts, 0.3F, 1);
    const Array<int32_t> choices(device(), int64_t{tokens} * router.top_k);
    const Array<uint32_t> times_chosen(device(), std::vector<uint32_t>(router.experts));
    const Array<Bf16Bits> activations(device(), choices.size() * width);
    const bool routed = router.experts > 1;
    if (routed) {
      router = {router.experts, router.top_k,       router.renormalise,
                logits.data(),  choices.data(),     times_chosen.data(),
                nullptr,        router.shares_last, router.shares_last ? scales.data() : nullptr};
    }
    const Vector before = widen(stream.download());
    Activation activation = routed ? Activation::kClampedSwiGlu : Activation::kSwiGlu;
    if (router.shares_last) activation = Activation::kGeGlu;
    device().run(FeedForward{gate_up.weights,
                             down.weights,
                             activation,
                             router,
                             {stream.data(), tokens, gain.data(), kEpsilon, recipe.in_fp8, tokens > kMostBatch},
                             activations.data(),
                             {.stream = stream.data(), .add_to_stream = true}});

    const std::string what =
        fmt::format("{}{} {} of {} x {} x {}, {} tokens: ", recipe.format.name(), recipe.in_fp8 ? " W8A8" : "",
                    router.top_k, router.experts, hidden, width, tokens);
    Comparison comparison("fp64", reference::kBf16Rounding * (tokens > kMostBatch ? 2 : 1));
    const auto all = [](int count) { return reference::sample_indices(count, count, 0); };
    for (const int64_t token : reference::sample_indices(tokens, 3, 0)) {
      const Vector scores = widen(logits.download(token * pitch, router.routed_experts()));
      std::vector<int> experts = reference::top_k(scores, router.routed_slots());
      Vector shares = reference::expert_weights(scores, experts, router.renormalise);
      if (router.shares_last) {
        experts.push_back(router.experts - 1);
        shares.push_back(reference::sigmoid(logits.download(token * pitch + experts.back(), 1).front()));
        for (int slot = 0; slot < router.top_k; ++slot)
          shares[slot] *= widen(scales.download(experts[slot], 1)).front();
      }
      comparison.require(!routed || choices.download(token * router.top_k, router.top_k) == experts,
                         what + "wrong experts");
      Vector expected = row_of(before, token, hidden);
      const Vector input = reference::matrix_inputs(expected, widen(gain.download()), kEpsilon, recipe.in_fp8);
      for (int slot = 0; slot < router.top_k; ++slot) {
        const std::vector<reference::Dot> pairs =
            reference::project(gate_up.tensors, experts[slot], input, all(2 * width));
        Vector activated(width);
        for (int i = 0; i < width; ++i)
          activated[i] = reference::activate(activation, pairs[2 * i].value, pairs[2 * i + 1].value);
        const Vector seen = widen(activations.download((token * router.top_k + slot) * width, width));
        comparison.add_vector(what + "activations", seen, activated);
        const std::vector<reference::Dot> terms = reference::project(
            down.tensors, experts[slot], reference::matrix_inputs(seen, {}, 0, recipe.in_fp8), all(hidden));
        for (int i = 0; i < hidden; ++i) expected[i] += shares[slot] * terms[i].value;
      }
      comparison.add_vector(what + "the stream", widen(stream.download(token * hidden, hidden)), expected);
    }
    const std::vector<uint32_t> counts = times_chosen.download();
    comparison.require(std::accumulate(counts.begin(), counts.end(), int64_t{0}) == (routed ? choices.size() : 0),
                       what + "miscounted");
    return comparison.result();
  }
};

TEST_P(ProjectionTest, MatchesFp64OnRandomShapes) {
  uint64_t seed = 0;
  for (const Recipe recipe : recipes()) {
    for (const int tokens : {1, 1, 1, 2, 9, 17, 33, 64, 65, 260, 520}) {
      const auto draw = [&](int most) { return 1 + static_cast<int>(random_bits(++seed, 0) % most); };
      const int multiple = col_multiple(recipe.format);
      const int rows = tokens > 16 && tokens != 65 ? 128 + 8 * draw(20) : draw(400);
      EXPECT_TRUE(passes(
          check_project(recipe, rows, multiple * draw((tokens == 1 ? 9000 : 1500) / multiple), tokens, draw(2) == 1)));
    }
  }
}

TEST_P(ProjectionTest, MatchesFp64OnExtremeShapes) {
  const int scale = device().info().is_gpu() ? 20 : 1;  // enough rows for rings to wrap round, and for several waves
  for (const Recipe recipe : recipes()) {
    for (const int tokens : {1, 3}) {
      EXPECT_TRUE(passes(check_project(recipe, 1, col_multiple(recipe.format), tokens, true)));
      EXPECT_TRUE(passes(check_project(recipe, 2001 * scale, 96, tokens, false)));
      EXPECT_TRUE(passes(check_project(recipe, 250 * scale, 4128, tokens, true)));
    }
    EXPECT_TRUE(passes(check_project(recipe, 3, 60000, 1, false)));  // the inputs take over half a multiprocessor
    EXPECT_TRUE(passes(check_project(recipe, 3, 131072, 1, true)));  // and over a whole one
  }
}

TEST_P(ProjectionTest, MatchesFp64WhereBlocksTakeSeveralTilesOrShareOne) {
  const int scale = device().info().is_gpu() ? 20 : 1;
  for (const Recipe recipe : recipes()) {
    for (const int tokens : {2, 16, 31, 64, 128, 200}) {
      EXPECT_TRUE(passes(check_project(recipe, 2001 * scale, 288, tokens, tokens % 2 == 0)));
      EXPECT_TRUE(passes(check_project(recipe, 13 * scale, 17440, tokens, tokens % 2 == 0)));
    }
  }
}

TEST_P(ProjectionTest, RefillsItsRings) {
  for (const Recipe recipe : recipes()) {
    EXPECT_TRUE(passes(check_feed_forward(recipe, {14, 14}, 32, 32, 1)));
    EXPECT_TRUE(passes(check_feed_forward(recipe, {3, 2}, 32, 32, 20)));
  }
  EXPECT_TRUE(passes(check_project({kBf16}, 8, 384, 64 * 140, false)));
  EXPECT_TRUE(passes(check_project({kBf16}, 13, 1800, 11, true)));
}

TEST_P(ProjectionTest, TakesInputsBeyondTheRangeOfFp16) {
  for (const Recipe recipe : recipes()) {
    for (const float deviation : {0.0F, 1e-12F, 1e-4F, 2e4F, 1e12F}) {
      for (const bool normed : {false, true})
        EXPECT_TRUE(passes(check_project(recipe, 9, 288, 1, normed, deviation))) << deviation;
    }
  }
}

TEST_P(ProjectionTest, FeedForwardMatchesFp64) {
  for (const Recipe recipe : recipes()) {
    for (const int tokens : {1, 5, 40, 100, 131, 300, 600}) {
      EXPECT_TRUE(passes(check_feed_forward(recipe, {}, 160, 96, tokens)));
      EXPECT_TRUE(passes(check_feed_forward(recipe, {5, 3, tokens != 5}, 160, 96, tokens)));
    }
  }
}

TEST_P(ProjectionTest, FeedForwardTakesMoreRowsThanAGpuHasThreads) {
  for (const Recipe recipe : recipes()) {
    for (const int width : {16928, 21504, 34048}) EXPECT_TRUE(passes(check_feed_forward(recipe, {}, 32, width, 1)));
  }
}

TEST_P(ProjectionTest, FeedForwardNormsAWideStream) {
  for (const Recipe recipe : recipes()) {
    EXPECT_TRUE(passes(check_feed_forward(recipe, {}, 8224, 32, 1)));
    EXPECT_TRUE(passes(check_feed_forward(recipe, {3, 2}, 5120, 32, 1)));
  }
}

TEST_P(ProjectionTest, FeedForwardTakesManyExpertsAndUnevenLoads) {
  for (const int tokens : {1, 16, 20, 128, 129}) {
    EXPECT_TRUE(passes(check_feed_forward({kFp8}, {100, 7, false}, 64, 48, tokens, 99)));
    EXPECT_TRUE(passes(check_feed_forward({kBf16}, {kMostModelExperts, kMostModelTopK}, 32, 24, tokens, 0)));
  }
  EXPECT_TRUE(passes(check_feed_forward({kFp8}, {256, 8}, 32, 32, 1, 255)));
  EXPECT_TRUE(passes(check_feed_forward({kFp8}, {3, 2}, 288, 2320, 1)));
  if (multiplies_fp8()) {
    EXPECT_TRUE(passes(check_feed_forward({kFp8, true}, {9, 7}, 288, 2416, 1)));
  }
  EXPECT_TRUE(passes(check_feed_forward({kBf16}, {4, 1}, 160, 72, 400, 2)));  // three experts get nothing
  EXPECT_TRUE(passes(check_feed_forward({kMxfp4}, {2, 2}, 160, 96, 300)));
}

TEST_P(ProjectionTest, ASharedExpertTakesEveryToken) {
  for (const int tokens : {1, 9, 20, 130}) {
    EXPECT_TRUE(passes(check_feed_forward(
        {kFp8}, {.experts = 33, .top_k = 3, .renormalise = tokens != 9, .shares_last = true}, 64, 48, tokens)));
    EXPECT_TRUE(passes(
        check_feed_forward({kBf16}, {.experts = kMostModelExperts + 1, .top_k = kMostModelTopK, .shares_last = true},
                           32, 24, tokens, 511)));
  }
}

ON_EVERY_DEVICE_AND_WITHOUT_WGMMA(ProjectionTest);

TEST(Divisor, GivesTheCodesOfTrueDivisionForEveryBf16Value) {
  for (const int exponent : {1, 27, 35, 36, 50, 126, 127, 254}) {
    for (int largest = exponent << 7; largest < (exponent + 1) << 7; ++largest) {
      const float scale = e4m3_scale(static_cast<uint32_t>(largest) << 16);
      const Divisor divisor(scale);
      int wrong = 0;
      // Smaller values become zero.
      for (int bits = std::max(0, largest - (20 << 7)); bits <= largest; ++bits) {
        const float value = bf16_to_float(static_cast<Bf16Bits>(bits));
        wrong += float_to_e4m3(divisor.into(value)) != float_to_e4m3(value / scale) ? 1 : 0;
      }
      ASSERT_EQ(wrong, 0) << largest;
    }
  }
}

}  // namespace
}  // namespace rankbench
