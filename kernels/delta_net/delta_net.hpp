// The gated delta rule (Yang, Kautz and Hatamizadeh, 2024), which stands for attention in most layers of Qwen3.5.
// Pointers are to device memory, 16-byte aligned. C++17.
#pragma once

#include "kernels/moe/moe.hpp"

namespace rankbench {

constexpr int kConvTaps = 4;
constexpr float kLengthEpsilon = 1e-6F;  // added to the squared length of a query or a key

/// One channel's convolution at one position, as far as it does not depend on that position's input.
struct Convolution {
  float earlier = 0;
  float last_tap = 0;

  [[nodiscard]] RB_HOST_DEVICE float with(float input) const {
    const float sum = fmaf(input, last_tap, earlier);
    return round_to_bf16(gated<true>(sum, sum));
  }
};

/// How fast a value head forgets.
struct Forgetting {
  float rate;
  float step_bias;

  [[nodiscard]] RB_HOST_DEVICE float log_decay(Bf16Bits input) const {
    const float step = bf16_to_float(input) + step_bias;
    return -rate * (step > 20 ? step : log1pf(expf(step)));
  }
};

/// Queries, keys and values pass through a causal convolution and SiLU, and are rounded to BF16. Keys are then scaled
/// to length 1, and queries to 1 / sqrt(head_dim). For each position, each value head's state S takes
///   S *= decay;  S += key (strength (value - S'key))';  out = norm(S'query) gain silu(gate).
/// A sequence at position 0 has no state or history, whatever the memory holds.
struct DeltaNet {
  PassShape pass;
  int key_heads = 0;  // and query heads; neighbouring value heads share one
  int value_heads = 0;
  int head_dim = 0;
  const Bf16Bits* inputs = nullptr;     // [token][input_pitch]: queries, keys, values, gates, strengths and steps
  const Bf16Bits* taps = nullptr;       // [channel][kConvTaps], the present position's last
  const Bf16Bits* log_rates = nullptr;  // by value head, as are the biases
  const Bf16Bits* step_biases = nullptr;
  const Bf16Bits* gain = nullptr;
  float norm_epsilon = 0;
  float* states = nullptr;      // [sequence][value head][key column][value column]
  Bf16Bits* history = nullptr;  // the convolution's last inputs: [sequence][channel][position % kConvTaps]
  const Cursor* cursors = nullptr;
  Bf16Bits* out = nullptr;  // [token][value head][head_dim]

  [[nodiscard]] RB_HOST_DEVICE int group() const { return value_heads / key_heads; }

  /// Where a value head's own start among a token's inputs.
  [[nodiscard]] RB_HOST_DEVICE int query_at(int head) const { return head / group() * head_dim; }
  [[nodiscard]] RB_HOST_DEVICE int key_at(int head) const { return query_at(head) + key_heads * head_dim; }
  [[nodiscard]] RB_HOST_DEVICE int value_at(int head) const { return (2 * key_heads + head) * head_dim; }
  [[nodiscard]] RB_HOST_DEVICE int gate_at(int head) const { return value_at(value_heads + head); }
  [[nodiscard]] RB_HOST_DEVICE int strength_at(int head) const { return gate_at(value_heads) + head; }
  [[nodiscard]] RB_HOST_DEVICE int step_at(int head) const { return strength_at(value_heads + head); }

  [[nodiscard]] RB_HOST_DEVICE int channels() const { return gate_at(0); }
  [[nodiscard]] RB_HOST_DEVICE int input_pitch() const { return round_up(step_at(value_heads), 16); }
  [[nodiscard]] RB_HOST_DEVICE const Bf16Bits* input(int64_t token) const { return inputs + token * input_pitch(); }

  [[nodiscard]] RB_HOST_DEVICE float* state(int64_t sequence, int head) const {
    return states + (sequence * value_heads + head) * head_dim * head_dim;
  }

  [[nodiscard]] RB_HOST_DEVICE Bf16Bits* past(int64_t sequence, int channel, int position) const {
    return history + (sequence * channels() + channel) * kConvTaps + position % kConvTaps;
  }

  /// The input at `index` of the pass's `sequence`. A negative one is from the history.
  [[nodiscard]] RB_HOST_DEVICE float input_at(int64_t sequence, Cursor cursor, int index, int channel) const {
    if (index >= 0) return bf16_to_float(input(sequence * pass.positions + index)[channel]);
    return cursor.position + index >= 0 ? bf16_to_float(*past(cursor.sequence, channel, cursor.position + index)) : 0;
  }

  [[nodiscard]] RB_HOST_DEVICE Convolution convolution(int64_t sequence, Cursor cursor, int index, int channel) const {
    const Bf16Bits* own_taps = taps + int64_t{channel} * kConvTaps;
    float sum = 0;
    RB_UNROLL
    for (int tap = 0; tap < kConvTaps - 1; ++tap)
      sum = fmaf(input_at(sequence, cursor, index + tap + 1 - kConvTaps, channel), bf16_to_float(own_taps[tap]), sum);
    return {sum, bf16_to_float(own_taps[kConvTaps - 1])};
  }

  [[nodiscard]] RB_HOST_DEVICE float convolved(int64_t sequence, Cursor cursor, int index, int channel) const {
    return convolution(sequence, cursor, index, channel).with(input_at(sequence, cursor, index, channel));
  }

  [[nodiscard]] RB_HOST_DEVICE static float strength_of(Bf16Bits input) {
    return gated<false>(1, bf16_to_float(input));
  }

  [[nodiscard]] RB_HOST_DEVICE float strength(int64_t token, int head) const {
    return strength_of(input(token)[strength_at(head)]);
  }

  [[nodiscard]] RB_HOST_DEVICE Forgetting forgetting(int head) const {
    return {expf(bf16_to_float(log_rates[head])), bf16_to_float(step_biases[head])};
  }

  [[nodiscard]] RB_HOST_DEVICE float log_decay(int64_t token, int head) const {
    return forgetting(head).log_decay(input(token)[step_at(head)]);
  }

  /// What multiplies a column of the normed output.
  [[nodiscard]] RB_HOST_DEVICE static float output_scale(Bf16Bits its_gain, Bf16Bits gate) {
    return bf16_to_float(its_gain) * gated<true>(bf16_to_float(gate), bf16_to_float(gate));
  }

  [[nodiscard]] RB_HOST_DEVICE Bf16Bits* output(int64_t token, int head) const {
    return out + (token * value_heads + head) * head_dim;
  }

  /// `normed` is S'query under its norm.
  RB_HOST_DEVICE void store(int64_t token, int head, int column, float normed) const {
    output(token, head)[column] =
        float_to_bf16(normed * output_scale(gain[column], input(token)[gate_at(head) + column]));
  }

  /// The same for some of its tokens, and those cursors.
  [[nodiscard]] DeltaNet over(PassShape shape, int64_t first_token, int first_cursor) const {
    DeltaNet part = *this;
    part.pass = shape;
    part.inputs = input(first_token);
    part.cursors += first_cursor;
    part.out += first_token * value_heads * head_dim;
    return part;
  }
};

RB_OPERATION(DeltaNet)

/// A GPU takes prompts in chunks of this many positions, and needs at most this much scratch memory for each chunk of
/// each value head.
constexpr int kChunkPositions = 32;
constexpr int kChunkBytes = 11 * 1024;

namespace cuda {
Launch prepare_delta_prompt(Gpu& gpu, const DeltaNet& op);
}

}  // namespace rankbench
