// Everything a Device can be asked to do, as plain data. Pointers are to device memory, 16-byte aligned. C++17.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "kernels/formats/format.hpp"
#include "kernels/formats/synthetic.hpp"
#include "kernels/model_operations.hpp"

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

/// out = b + factor * c. Without `b`, out = factor * c.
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

constexpr int kMostTokens = 16;

/// A GPU can lay a matvec over its multiprocessors in this many ways, which differ in speed and never in result. The
/// first is a good guess; the best depends on the card and on the kernels around it, and is found by timing.
constexpr int kGeometries = 18;

/// Several tokens lie as [token][column] and [token][row]. A GPU multiplies them in 16 bits.
struct Matvec {
  Linear linear;
  const float* input = nullptr;
  float* output = nullptr;
  int tokens = 1;
  int geometry = 0;
};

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
  const float* input = nullptr;
  float* activations = nullptr;  // top_k rows of down's columns, aligned only if a row's size is
  float* output = nullptr;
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
};

/// out[m][n] = input_scale * weight_scale * sum over k of input[m][k] * weights[n][k], in BF16.
struct Gemm {
  Format format = kBf16;  // of both operands: BF16 or FP8
  int m = 0;
  int n = 0;
  int k = 0;
  const void* input = nullptr;
  const void* weights = nullptr;
  const float* input_scale = nullptr;  // FP8 only, one for the tensor; a GPU takes null for 1
  const float* weight_scale = nullptr;
  Bf16Bits* out = nullptr;
  std::vector<const void*> tuning_weights;  // copies to rotate through while candidates are timed
  float* wide_out = nullptr;                // on a GPU, in the place of `out`
};

using Operation =
    std::variant<Synthesize, Pack, ReadWords, CopyWords, Triad, Transfer, Evict, Delay, Matvec, GatedMlp, TopK, Gemm,
                 Quantise, Project, FeedForward, Attention, Embed, ProposeTokens, AdvanceTokens>;

}  // namespace rankbench
