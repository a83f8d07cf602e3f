// The operations of a transformer, for any number of tokens. Pointers are to device memory, 16-byte aligned. C++17.
#pragma once

#include <cmath>
#include <cstdint>
#include <variant>

#include "kernels/formats/format.hpp"
#include "kernels/formats/stored.hpp"
#include "kernels/formats/synthetic.hpp"

namespace rankbench {

/// A matrix in BF16, FP8 or MXFP4, row after row, as GEMM libraries want it. Experts are stacked as one tall matrix.
struct Weights {
  Format format = kBf16;
  int64_t rows = 0;
  int cols = 0;  // to multiply, a whole number of `col_multiple`s
  void* data = nullptr;
  float* row_scales = nullptr;     // FP8 only
  const Bf16Bits* bias = nullptr;  // optional, one a row
};

/// The columns in 16 bytes of codes.
constexpr int col_multiple(Format format) { return format == kBf16 ? 8 : (format == kFp8 ? 16 : 32); }

using WeightSource = std::variant<Synthetic, StoredRows>;

/// A window of a tensor, and the rows of a matrix that it fills: `first_row`, `first_row + row_step`, and so on.
struct WeightPart {
  WeightSource source;
  int64_t rows = 0;
  int cols = 0;
  int64_t first_row = 0;
  int row_step = 1;
};

/// Brings a part into the matrix's format (formats/quantise.hpp). Other rows and columns are left as they are.
struct Quantise {
  WeightPart part;
  Weights into;
};

/// BF16 [token][column]. With a gain they are RMS-normed: value * gain is rounded to BF16, and the products are divided
/// by the root mean square. With `in_fp8`, each token is then quantised to E4M3 under a scale of its own (W8A8).
struct TokenInputs {
  const Bf16Bits* values = nullptr;
  int tokens = 1;
  const Bf16Bits* norm_gain = nullptr;
  float norm_epsilon = 0;
  bool in_fp8 = false;  // only for FP8 weights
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

/// Up to this many tokens, launches can be recorded and sums stay f32. For more, a GPU may round them to BF16.
constexpr int kMostStreamedTokens = 64;

/// output[token][row] = weights * input + bias
struct Project {
  Weights weights;
  TokenInputs inputs;
  VectorOutput output;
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

constexpr int kMostModelExperts = 512;
constexpr int kMostModelTopK = 16;

/// Each token goes to the experts with its largest logits, the lower id first among equals. Without `logits` there is
/// one expert, with weight 1: a dense MLP.
struct Router {
  int experts = 1;
  int top_k = 1;
  bool renormalise = true;           // whether the softmax is over the chosen experts alone, or over all
  const float* logits = nullptr;     // [token][expert]
  int32_t* choices = nullptr;        // written: [token][top_k]
  uint32_t* times_chosen = nullptr;  // counted up: one an expert
};

/// output = sum over a token's experts of weight * down(activate(gate_up(input))). Even rows of `gate_up` are gates.
/// With many tokens an expert, a GPU's launch waits for the routing, and cannot be recorded.
struct FeedForward {
  Weights gate_up;
  Weights down;
  Activation activation = Activation::kSwiGlu;
  Router router;
  TokenInputs inputs;
  Bf16Bits* activations = nullptr;  // written: [token][top_k][down's column]
  VectorOutput output;
};

/// An operation whose output is a shard's term of the next residual stream.
using StreamWriter = std::variant<Project, FeedForward>;

struct WrittenStream {
  Bf16Bits* values;
  int64_t count;
};

inline WrittenStream stream_of(const StreamWriter& writer) {
  if (const auto* op = std::get_if<Project>(&writer)) return {op->output.stream, op->inputs.tokens * op->weights.rows};
  const auto& op = std::get<FeedForward>(writer);
  return {op.output.stream, op.inputs.tokens * op.down.rows / op.router.experts};
}

/// Where a pass over the layers starts. It lives on the device, so that one recorded step serves every token.
struct Cursor {
  int32_t sequence;
  int32_t position;
};

/// The tokens of one pass, as [sequence][position].
struct PassShape {
  int sequences = 1;
  int positions = 1;

  [[nodiscard]] RB_HOST_DEVICE int tokens() const { return sequences * positions; }
};

/// Must come first in a pass: later operations read the cursor and the cache without waiting for their neighbours.
struct Embed {
  const Bf16Bits* table = nullptr;
  int hidden = 0;
  const int32_t* ids = nullptr;
  int tokens = 1;
  Bf16Bits* stream = nullptr;
};

/// Norms and rotates the new queries and keys, appends keys and values to the cache, and attends causally over it.
/// Queries are rounded to BF16, as keys are.
struct Attention {
  PassShape pass;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int capacity = 0;                 // positions in the cache
  int window = 0;                   // positions seen, the current one included; 0 for all
  const float* qkv = nullptr;       // for each token all queries, then keys, then values
  const float* rotation = nullptr;  // [position][head_dim]: cosines, then sines; element i pairs with i + head_dim / 2
  const Bf16Bits* query_gain = nullptr;  // optional, with `key_gain`: an RMSNorm of each head
  const Bf16Bits* key_gain = nullptr;
  float norm_epsilon = 0;
  const Bf16Bits* sinks = nullptr;  // optional: a logit for each head that only joins the softmax's denominator
  Bf16Bits* keys = nullptr;         // [sequence][kv_head][position][head_dim]
  Bf16Bits* values = nullptr;
  const Cursor* cursor = nullptr;
  Bf16Bits* out = nullptr;  // [token][head][head_dim]

  [[nodiscard]] RB_HOST_DEVICE int first_visible(int position) const {
    return window > 0 && position >= window ? position - window + 1 : 0;
  }

  /// Heads count through the queries, then the keys, then the values.
  [[nodiscard]] RB_HOST_DEVICE const float* head_input(int64_t token, int head) const {
    return qkv + (token * (heads + 2 * kv_heads) + head) * head_dim;
  }

  [[nodiscard]] RB_HOST_DEVICE int64_t cache_offset(int64_t sequence, int kv_head, int position) const {
    return ((sequence * kv_heads + kv_head) * capacity + position) * head_dim;
  }
};

/// An integer that orders as the float does.
RB_HOST_DEVICE uint32_t ordered_bits(float value) {
  const auto bits = bits_as<uint32_t>(value);
  return (bits & 0x80000000U) != 0 ? ~bits : bits | 0x80000000U;
}

RB_HOST_DEVICE float from_ordered_bits(uint32_t ordered) {
  return bits_as<float>((ordered & 0x80000000U) != 0 ? ordered & 0x7FFFFFFFU : ~ordered);
}

/// A value and its index as one integer, ordered by value and then by lower index. Zero is below them all.
RB_HOST_DEVICE uint64_t rank_candidate(float value, int32_t index) {
  return (uint64_t{ordered_bits(value)} << 32) | ~static_cast<uint32_t>(index);
}

RB_HOST_DEVICE int32_t candidate_index(uint64_t candidate) {
  return static_cast<int32_t>(~static_cast<uint32_t>(candidate));
}

constexpr int kCandidatesPerShard = 64;

/// The first half of an argmax: for each sequence kCandidatesPerShard candidates, among them its best logit.
struct ProposeTokens {
  const float* logits = nullptr;  // [sequence][count]
  int sequences = 1;
  int count = 0;
  int first_token = 0;
  uint64_t* candidates = nullptr;
};

/// The second half: each sequence's best candidate of all shards becomes its next token, and the position advances.
struct AdvanceTokens {
  const uint64_t* candidates = nullptr;  // [shard][sequence][kCandidatesPerShard]
  int shards = 1;
  int sequences = 1;
  int32_t* tokens = nullptr;
  Cursor* cursor = nullptr;
};

}  // namespace rankbench
