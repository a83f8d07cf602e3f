#include "kernels/delta_net/reference.hpp"
#include "kernels/formats/reference.hpp"
#include "tests/support/device_test.hpp"

namespace rankbench {
namespace {

struct DeltaCase {
  int key_heads;
  int value_heads;
  int dim;
  int position;  // of the pass's first sequence; each later one is a position further
  PassShape pass{};
  float log_rate = -3;
  float input_mean = 0;  // which makes all keys alike
};

class DeltaNetTest : public DeviceTest {
 protected:
  /// The pass has the sequences backwards and leaves out the first. What a sequence has not yet written is NaN.
  Check check(const DeltaCase& item) {
    DeltaNet op{item.pass, item.key_heads, item.value_heads, item.dim};
    const int sequences = item.pass.sequences;
    const int width = item.value_heads * item.dim;
    std::vector<Cursor> cursors(sequences);
    for (int i = 0; i < sequences; ++i) cursors[i] = {sequences - i, item.position + i};
    const Array<Cursor> device_cursors(device(), cursors);
    const Array<Bf16Bits> inputs = random_bf16(1, item.pass.tokens() * op.input_pitch(), 1, item.input_mean);
    const Array<Bf16Bits> taps = random_bf16(2, op.channels() * kConvTaps, 0.5F, item.input_mean / 4);
    const Array<Bf16Bits> log_rates = random_bf16(3, item.value_heads, 1, item.log_rate);
    const Array<Bf16Bits> biases = random_bf16(4, item.value_heads);
    const Array<Bf16Bits> gain = random_bf16(5, item.dim, 0.3F, 1);
    const Array<float> states = random_floats(6, (sequences + 1) * width * item.dim, 0.3F);
    const Array<Bf16Bits> history = random_bf16(7, (sequences + 1) * op.channels() * kConvTaps);
    const Array<Bf16Bits> out(device(), int64_t{item.pass.tokens()} * width);
    op = {item.pass,     item.key_heads,   item.value_heads,      item.dim,    inputs.data(),
          taps.data(),   log_rates.data(), biases.data(),         gain.data(), 1e-6F,
          states.data(), history.data(),   device_cursors.data(), out.data()};
    if (item.position == 0) {
      device().fill(op.state(sequences, 0), 0xFF, kF32.row_bytes(int64_t{width} * item.dim));
      device().fill(op.past(sequences, 0, 0), 0xFF, kBf16.row_bytes(int64_t{op.channels()} * kConvTaps));
    }
    const auto read = [&](Cursor cursor) { return reference::DeltaMemory::read(device(), op, cursor); };
    const reference::DeltaMemory spared = read({0, 9});
    std::vector<reference::DeltaMemory> memories = each_of(cursors, read);
    device().run(op);

    const reference::DeltaWeights weights{widen(taps.download()), widen(log_rates.download()), widen(biases.download()),
                                          widen(gain.download())};
    Comparison comparison("fp64", reference::kBf16Rounding);
    for (int token = 0; token < item.pass.tokens(); ++token) {
      comparison.add_vector("token " + std::to_string(token), widen(out.download(int64_t{token} * width, width)),
                            reference::advance(device(), op, weights, token, 1, memories[token / item.pass.positions]));
    }
    for (int i = 0; i < sequences; ++i) {
      const reference::DeltaMemory left = read({cursors[i].sequence, cursors[i].position + item.pass.positions});
      comparison.require(relative_distance(left.state, memories[i].state) < 0x1p-10, "the state is not f32's");
      comparison.require(left.history == memories[i].history, "the history is wrong");
    }
    comparison.require(read({0, 9}).state == spared.state && read({0, 9}).history == spared.history,
                       "another sequence changed");
    return comparison.result();
  }
};

TEST_P(DeltaNetTest, AStepMatchesFp64FromAnyPosition) {
  for (const int position : {0, 2, 1001}) {
    EXPECT_TRUE(passes(check({2, 6, 128, position, {3, 1}}))) << position;
    EXPECT_TRUE(passes(check({3, 3, 32, position, {2, 1}, 3}))) << position;
  }
}

TEST_P(DeltaNetTest, OneSequenceMayHaveFewerHeadsThanAGpuHasSmsOrMore) {
  EXPECT_TRUE(passes(check({2, 6, 128, 5})));
  for (const int heads : {1, 132, 200}) EXPECT_TRUE(passes(check({1, heads, 32, 1}))) << heads;
}

TEST_P(DeltaNetTest, PromptsMatchFp64AtTheEdgesOfChunks) {
  for (const int positions : {2, 3, 32, 33, 70}) {
    EXPECT_TRUE(passes(check({1, 2, 128, 0, {2, positions}}))) << positions;
    EXPECT_TRUE(passes(check({5, 5, 32, 2, {1, positions}}))) << positions;
  }
}

TEST_P(DeltaNetTest, PromptsHoldWhereHeadsForgetAtOnceOrNeverAndKeysAreAlike) {
  for (const float log_rate : {-20.0F, 5.0F})
    EXPECT_TRUE(passes(check({1, 1, 128, 7, {1, 200}, log_rate, 2}))) << log_rate;
}

ON_CPU_AND_CUDA(DeltaNetTest);

}  // namespace
}  // namespace rankbench
