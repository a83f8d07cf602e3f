// Everything a Device can be asked to do, as plain data. Pointers are to device memory, 16-byte aligned. C++17.
#pragma once

#include <cmath>
#include <cstdint>
#include <variant>
#include <vector>

#include "kernels/formats/format.hpp"
#include "kernels/formats/synthetic.hpp"

namespace rankbench {

/// A matrix in the device's own layout. Experts are stacked as one tall matrix.
struct MatrixView {
  Format format = kF32;
  int64_t rows = 0;
  int cols = 0;
  void* packed = nullptr;
  float* row_scales = nullptr;  // FP8 only
};

/// Fills rows in file layout. FP8 without `row_scales` is unscaled.
struct Synthesize {
  Format format = kF32;
  Synthetic source;
  int64_t first_window_row = 0;
  int64_t rows = 0;
  int cols = 0;
  void* blocks = nullptr;
  float* row_scales = nullptr;
};

/// Moves rows in file layout into a matrix.
struct Pack {
  const void* blocks = nullptr;
  int64_t first_row = 0;
  int64_t rows = 0;
  MatrixView matrix;
};

/// Data is taken to be out of the last-level cache once this many times its size has been read since.
constexpr int kCacheTurnovers = 3;

constexpr int kChecksumParts = 4096;

/// Reads every word. The kChecksumParts outputs add up to the sum of the words, modulo 2^32.
struct ReadWords {
  const uint32_t* words = nullptr;
  int64_t count = 0;  // a multiple of 4
  uint32_t* checksums = nullptr;
};

struct CopyWords {
  const uint32_t* from = nullptr;
  uint32_t* to = nullptr;
  int64_t count = 0;  // a multiple of 4
};

/// out = b + factor * c
struct Triad {
  const float* b = nullptr;
  const float* c = nullptr;
  float factor = 0;
  float* out = nullptr;
  int64_t count = 0;  // a multiple of 4
};

/// A copy by the device's copy engine. Either side may be pinned host memory.
struct Transfer {
  const void* from = nullptr;
  void* to = nullptr;
  int64_t bytes = 0;
};

struct MemoryRange {
  void* start = nullptr;
  int64_t bytes = 0;
};

/// Leaves none of these ranges in any cache.
struct Evict {
  std::vector<MemoryRange> ranges;
};

/// Keeps the device busy.
struct Delay {
  double seconds = 0;
};

struct Linear {
  MatrixView matrix;
  const Bf16Bits* bias = nullptr;  // optional, one a row
};

/// Either f32 `values`, or the RMSNorm of a BF16 residual `stream`.
struct VectorInput {
  const float* values = nullptr;
  const Bf16Bits* stream = nullptr;
  const Bf16Bits* norm_gain = nullptr;
  float norm_epsilon = 0;
};

/// Either f32 `values`, or a BF16 residual `stream` that is replaced or added to.
struct VectorOutput {
  float* values = nullptr;
  Bf16Bits* stream = nullptr;
  bool add_to_stream = false;

  RB_HOST_DEVICE void store(int64_t index, float value) const {
    if (values != nullptr) {
      values[index] = value;
    } else {
      stream[index] = float_to_bf16(add_to_stream ? value + bf16_to_float(stream[index]) : value);
    }
  }
};

constexpr int kMostTokens = 16;

/// A GPU can lay a matvec over its multiprocessors in this many ways, which differ in speed and never in result. The
/// first is a good guess; the best depends on the card and on the kernels around it, and is found by timing.
constexpr int kGeometries = 18;

/// Several tokens take f32 in and out, as [token][column] and [token][row]. A GPU multiplies them in 16 bits.
struct Matvec {
  Linear linear;
  VectorInput input;
  VectorOutput output;
  int tokens = 1;
  int geometry = 0;
};

enum class Activation {
  kSwiGlu,         // silu(gate) * up
  kClampedSwiGlu,  // gpt-oss: both clamped at 7, gate * sigmoid(1.702 gate) * (up + 1)
};

RB_HOST_DEVICE float activate(Activation activation, float gate, float up) {
  if (activation == Activation::kSwiGlu) return gate / (1 + expf(-gate)) * up;
  // Comparisons, not fmin and fmax, which would hide a NaN.
  gate = gate > 7 ? 7 : gate;
  up = up > 7 ? 7 : up;
  up = up < -7 ? -7 : up;
  return gate / (1 + expf(-1.702F * gate)) * (up + 1);
}

/// The experts that one token goes to. Without `ids` there is one expert, with weight 1: a dense MLP.
struct Routing {
  int experts = 1;
  int top_k = 1;
  int32_t* ids = nullptr;
  float* weights = nullptr;
};

/// Either stage can run alone, to be timed. Down alone needs its routing to be in memory before anything ahead of it
/// starts.
enum class MlpStages { kBoth, kGateUp, kDown };

/// output = sum over the routed experts of weight * down(activate(gate_up(input))). Even rows of `gate_up` are gates.
struct GatedMlp {
  Linear gate_up;
  Linear down;
  Activation activation = Activation::kSwiGlu;
  Routing routing;
  VectorInput input;
  float* activations = nullptr;  // top_k rows of down's columns, aligned only if a row's size is
  VectorOutput output;
  MlpStages stages = MlpStages::kBoth;
  int gate_up_geometry = 0;
  int down_geometry = 0;
};

constexpr int kMostExperts = 1024;
constexpr int kMostRoutedExperts = 32;

/// Takes the largest logits, the lower id first among equals, then a softmax over those alone.
struct TopK {
  const float* logits = nullptr;
  Routing routing;
  uint32_t* times_chosen = nullptr;  // optional counters, one an expert
};

/// out[m][n] = input_scale * weight_scale * sum over k of input[m][k] * weights[n][k], in BF16.
struct Gemm {
  Format format = kBf16;  // of both operands: BF16 or FP8
  int m = 0;
  int n = 0;
  int k = 0;
  const void* input = nullptr;
  const void* weights = nullptr;
  const float* input_scale = nullptr;  // FP8 only, one for the tensor
  const float* weight_scale = nullptr;
  Bf16Bits* out = nullptr;
  std::vector<const void*> tuning_weights;  // copies to rotate through while candidates are timed
};

/// Lives on the device, so that one recorded step serves every token.
struct DecodeState {
  int32_t token;
  int32_t position;
};

struct Embed {
  const Bf16Bits* table = nullptr;
  int hidden = 0;
  const DecodeState* state = nullptr;
  Bf16Bits* stream = nullptr;
};

/// Rotates the new queries and key, appends key and value to the cache, and attends over it.
struct Attention {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int capacity = 0;                 // positions in the cache
  int window = 0;                   // positions seen, the current one included; 0 for all
  const float* qkv = nullptr;       // all queries, then keys, then values
  const float* rotation = nullptr;  // [position][head_dim]: cosines, then sines; element i pairs with i + head_dim / 2
  const Bf16Bits* sinks = nullptr;  // optional: a logit for each head that only joins the softmax's denominator
  Bf16Bits* keys = nullptr;         // [kv_head][position][head_dim]
  Bf16Bits* values = nullptr;
  const DecodeState* state = nullptr;
  float* out = nullptr;

  [[nodiscard]] RB_HOST_DEVICE int first_visible(int position) const {
    return window > 0 && position >= window ? position - window + 1 : 0;
  }

  /// Element `i` of one head's vector, rotated to `position`.
  [[nodiscard]] RB_HOST_DEVICE float rotated(const float* vector, int i, int position) const {
    const int half = head_dim / 2;
    const int pair = i < half ? i : i - half;
    const float* angles = rotation + int64_t{position} * head_dim;
    const float partner = i < half ? -vector[i + half] : vector[pair];
    return vector[i] * angles[pair] + partner * angles[half + pair];
  }
};

/// A value and its index as one integer, ordered by value and then by lower index. Zero is below them all.
RB_HOST_DEVICE uint64_t rank_candidate(float value, int32_t index) {
  const auto bits = bits_as<uint32_t>(value);
  const uint32_t ordered = (bits & 0x80000000U) != 0 ? ~bits : bits | 0x80000000U;
  return (uint64_t{ordered} << 32) | ~static_cast<uint32_t>(index);
}

RB_HOST_DEVICE int32_t candidate_index(uint64_t candidate) {
  return static_cast<int32_t>(~static_cast<uint32_t>(candidate));
}

constexpr int kCandidatesPerShard = 64;

/// The first half of an argmax: kCandidatesPerShard candidates, among them the best of these logits.
struct ProposeTokens {
  const float* logits = nullptr;
  int count = 0;
  int first_token = 0;
  uint64_t* candidates = nullptr;
};

/// The second half: the best candidate of all shards becomes the next token, and the position advances.
struct AdvanceToken {
  const uint64_t* candidates = nullptr;
  int count = 0;
  DecodeState* state = nullptr;
};

using Operation = std::variant<Synthesize, Pack, ReadWords, CopyWords, Triad, Transfer, Evict, Delay, Matvec, GatedMlp,
                               TopK, Gemm, Embed, Attention, ProposeTokens, AdvanceToken>;

}  // namespace rankbench
