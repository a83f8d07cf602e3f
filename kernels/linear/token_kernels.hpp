// The kernels that cuda.cpp builds Project and FeedForward from. C++17.
//
// An *assignment* is a token and one of its slots: token * top_k + slot. Its *place* is its row in matrices that are
// grouped by expert. Without experts, token, assignment and place are the same.
#pragma once

#include "core/errors.hpp"
#include "kernels/device/cuda.hpp"
#include "kernels/linear/linear.hpp"
#include "kernels/moe/moe.hpp"
#include "kernels/peer/push_protocol.hpp"

namespace rankbench::cuda {

/// Places that share an expert. The tiles that a routing does not need come last, with a count of 0.
struct alignas(16) TokenTile {
  int32_t expert;
  int32_t first_place;
  int32_t count;
};

/// Null pointers for a dense matrix.
struct Grouping {
  Router router;
  int tokens = 0;
  float* weights = nullptr;  // by assignment
  int32_t* places = nullptr;
  int32_t* assignments_at = nullptr;  // by place
  TokenTile* tiles = nullptr;
  int tile_tokens = 0;
  int most_tiles = 0;

  [[nodiscard]] RB_HOST_DEVICE bool is_routed() const { return router.logits != nullptr || tiles != nullptr; }
  [[nodiscard]] RB_HOST_DEVICE int assignments() const { return tokens * router.top_k; }
};

/// [place][column], in BF16 or FP8.
struct StagedInputs {
  void* values = nullptr;
  float* scales = nullptr;  // optional, by place: what products must be multiplied by
  bool in_fp8 = false;
  int cols = 0;
  /// If not 0, the quads of inputs that a piece of weights meets (piece_math.cuh): 2 or 4. The rows are then padded
  /// with zeros to whole steps, and each step's words are in the order of `shuffled_word`.
  int shuffled_parts = 0;

  [[nodiscard]] RB_HOST_DEVICE int row_bytes() const { return in_fp8 ? cols : 2 * cols; }

  /// `wgmma` takes its inputs in order from shared memory, while a lane has whole pieces of weights in its registers:
  /// lane t of four has piece 2t of a step in one turn, and 2t + 1 in the next.
  [[nodiscard]] RB_HOST_DEVICE int shuffled_word(int quad, int word) const {
    const int piece = shuffled_parts == 2 ? quad >> 1 : quad >> 2;
    return (((piece >> 3) * 2 + (piece & 1)) * shuffled_parts + (quad & (shuffled_parts - 1))) * 16 + word * 4 +
           (piece >> 1 & 3);
  }
};

/// [split][place][pitch], before any scale or bias: f32 parts of the sums, or whole sums in BF16.
struct Products {
  void* values = nullptr;
  bool in_bf16 = false;
  int splits = 1;
  int pitch = 0;  // a multiple of 8
};

/// What becomes of the finished rows: each gate and its up give an activation, or else they go to `output`.
/// Both are by assignment.
struct Ending {
  VectorOutput output;
  Bf16Bits* activations = nullptr;
  Activation activation = Activation::kSwiGlu;
  StagedInputs staged;  // optional, for `wgmma` alone: the activations again, as the next matrix takes them
};

/// One multiplication, between its staging and its end.
struct Multiplication {
  Weights weights;
  Grouping grouping;
  StagedInputs inputs;
  Products products;  // none with `wgmma`, whose kernel ends its rows itself
  Ending ending;
  const float* tensor_scales[2] = {};  // optional, for `wgmma` alone: they multiply every sum

  [[nodiscard]] RB_HOST_DEVICE int rows() const { return static_cast<int>(weights.rows) / grouping.router.experts; }
};

/// Engines serve W8A16 on older GPUs, so W8A8 is not emulated there.
inline void require_fp8_activations() {
  if (architecture_of_kernels() < 89)
    throw Unsupported("FP8 activations need a GPU, and a build, of compute capability 8.9 or later");
}

// one_token.cu. Both are empty for work that the kernel cannot take. With a channel, they all-reduce their output.
Launch prepare_one_token(Gpu& gpu, const Project& op, const push::Channel& channel = {});
Launch prepare_one_token(Gpu& gpu, const FeedForward& op, const push::Channel& channel = {});

// moe/routing.cu. Up to this many tokens, the staging of the gate and up matrices does the rest of the grouping.
constexpr int kMostSelfGroupedTokens = 128;
Launch prepare_grouping(Gpu& gpu, const Grouping& grouping);

// token_rows.cu. `inputs` has a row for each token or for each assignment.
Launch prepare_staging(Gpu& gpu, const Multiplication& job, const TokenInputs& inputs);
Launch prepare_ending(Gpu& gpu, const Multiplication& job);
/// Each token's output is the weighted sum of its experts' `terms`.
Launch prepare_mixing(Gpu& gpu, const Grouping& grouping, const VectorOutput& terms, int rows,
                      const VectorOutput& output);

constexpr int kTileRows = 128;
constexpr int kLeastTileTokens = 8;

// tiles_mma.cu
constexpr int kMostMmaTokens = 64;
Launch prepare_mma_tiles(Gpu& gpu, const Multiplication& job);

// tiles_wgmma.cu, for a multiple of 4 rows. Weights that must be decoded take shuffled inputs, and half as many of
// them.
constexpr int kMostWgmmaTokens = 256;
Launch prepare_wgmma_tiles(Gpu& gpu, const Multiplication& job);

}  // namespace rankbench::cuda
