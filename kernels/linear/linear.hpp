// A model's matrices, in WeightLayout::kRows, times any number of tokens: what decode and prefill run. Pointers are to
// device memory, 16-byte aligned. C++17.
#pragma once

#include "kernels/moe/moe.hpp"
#include "kernels/weights/weights.hpp"

namespace rankbench {

/// Whether these operations take such a matrix.
constexpr bool is_model_matrix(Format format, int cols) {
  return (format == kBf16 || format == kFp8 || format == kMxfp4) && cols % col_multiple(format) == 0;
}

/// BF16 [token][column]. With a gain they are RMS-normed: value * gain is rounded to BF16, and the products are divided
/// by the root mean square. With `in_fp8`, each token is then quantised to E4M3 under a scale of its own (W8A8).
struct TokenInputs {
  const Bf16Bits* values = nullptr;
  int tokens = 1;
  const Bf16Bits* norm_gain = nullptr;
  float norm_epsilon = 0;
  bool in_fp8 = false;       // only for FP8 weights
  bool are_prompts = false;  // so a GPU may round its f32 sums to BF16 before it scales them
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

/// output[token][row] = weights * input + bias
struct Project {
  Weights weights;
  TokenInputs inputs;
  VectorOutput output;
};

/// output = sum over a token's experts of weight * down(activate(gate_up(input))). Even rows of `gate_up` are gates.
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

RB_OPERATION(Project)
RB_OPERATION(FeedForward)

}  // namespace rankbench
