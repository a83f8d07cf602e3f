// One step (row_layout.hpp) of a tile of tiles_wgmma.cu: what is fetched for it, and how a warpgroup multiplies that.
// The weights are the rows and the tokens the columns, so a few tokens waste nothing. Up to 16 tokens, warps use `mma`
// instead: a `wgmma` takes about 85 cycles however narrow it is.
#pragma once

#include "kernels/device/wgmma.cuh"
#include "kernels/linear/piece_math.cuh"
#include "kernels/linear/token_kernels.hpp"

namespace rankbench::cuda {

constexpr int kScaleBoxBytes = 16;  // of a row, for two steps: the least that the TMA copies

template <class Recipe, int Tokens>
struct WgmmaStep {
  static constexpr bool kInFp8 = std::is_same_v<Recipe, Fp8InputsRecipe>;
  static constexpr bool kDecodes = Recipe::kParts > 1;  // into registers
  static constexpr int kBoxes = Recipe::kParts;         // of inputs, in a step
  static constexpr int kBoxBytes = Tokens * kSwizzledBytes;
  static constexpr int kInputStages = kBoxes * Tokens > 256 ? 2 : 1;  // in a step, so that none is too large
  static constexpr int kStageBoxes = kBoxes / kInputStages;
  static constexpr int kInputBytes = kStageBoxes * kBoxBytes;
  static constexpr int kRowBytes = kStepBytes + (Recipe::kScaled ? kScaleBoxBytes : 0);  // of weights
  static constexpr int kBytes = kTileRows * kRowBytes + kBoxes * kBoxBytes;
  static constexpr int kWidth = Tokens < 128 ? Tokens : 128;  // of one `wgmma`
  static constexpr int kHalves = Tokens / kWidth;

  using Sums = float[kHalves][kWidth / 2];

#if RB_WGMMA
  /// Only the first `Halves` have tokens. The scales follow the codes of `rows` rows; later rows' sums are meaningless.
  template <int Halves>
  __device__ static void multiply(Ring& weights, Ring& inputs, int rows, int step, Sums& sums) {
    const uint32_t stage = weights.await_filled();
    if constexpr (Tokens <= 16) {
      multiply_by_warps(Pieces(stage, rows, step), inputs.await_filled(), sums[0]);
    } else if constexpr (kDecodes) {
      multiply_decoded(Pieces(stage, rows, step), inputs, sums[0]);
    } else {
      const SharedTile codes(stage + threadIdx.x / kWarpgroupThreads * (kTileRows / 2 * kStepBytes));
      const SharedTile tokens(inputs.await_filled());
      if constexpr (kInFp8) {
        multiply_fp8<Halves>(codes, tokens, sums);
      } else {
        multiply_bf16<Halves>(codes, tokens, sums);
      }
    }
    inputs.release();
    weights.release();
  }

 private:
  /// Lane (g, t)'s weights: pieces 2t and 2t + 1 of its warp's rows g and g + 8.
  struct Pieces {
    uint4 codes[2][2];  // by piece and row
    uint32_t scales[2][2] = {};

    __device__ Pieces(uint32_t stage, int rows, int step) {
      const int first_row = threadIdx.x / kWarpLanes * 16 + threadIdx.x % kWarpLanes / 4;
      const uint32_t scales_at = stage + rows * kStepBytes + step % 2 * kStepPieces;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = first_row + i % 2 * 8 < rows ? first_row + i % 2 * 8 : first_row % 8;
        codes[i / 2][i % 2] = load_shared_quad(stage + row * kStepBytes + swizzled_piece(i / 2));
        if constexpr (Recipe::kScaled)
          scales[i / 2][i % 2] = load_shared_byte(scales_at + row * kScaleBoxBytes + threadIdx.x % 4 * 2 + i / 2);
      }
    }

    /// Those that meet one box of inputs, which are shuffled to suit (StagedInputs).
    __device__ void decode(int box, uint4 (&fragments)[4]) const {
      const int piece = 2 * box / kBoxes;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int part = (2 * box + i) % Recipe::kParts;
        const uint4 upper = Recipe::decode(codes[piece][0], scales[piece][0], part);
        const uint4 lower = Recipe::decode(codes[piece][1], scales[piece][1], part);
        fragments[2 * i] = {upper.x, lower.x, upper.y, lower.y};
        fragments[2 * i + 1] = {upper.z, lower.z, upper.w, lower.w};
      }
    }
  };

  /// Where piece 2t + `which` is in row g of a swizzled tile.
  __device__ static uint32_t swizzled_piece(int which) {
    return ((threadIdx.x % 4 * 2 + which) ^ threadIdx.x % kWarpLanes / 4) * kPieceBytes;
  }

  __device__ static void multiply_by_warps(const Pieces& pieces, uint32_t tokens, float (&sums)[kWidth / 2]) {
    const int lane = threadIdx.x % kWarpLanes;
    float others[kWidth / 2] = {};  // so that each `mma` need not wait for the last
#pragma unroll
    for (int box = 0; box < kBoxes; ++box) {
      uint4 fragments[4];
      if constexpr (kDecodes) pieces.decode(box, fragments);
#pragma unroll
      for (int i = 0; i < Tokens / 4; ++i) {
        const int half = i % 2;
        const uint32_t group = tokens + box * kBoxBytes + i / 2 * kSwizzleAlignment;
        if constexpr (kDecodes) {
          const uint4 values = load_matrices<false>(group + lane % 8 * kSwizzledBytes +
                                                    ((half * 4 + lane / 8) ^ lane % 8) * kPieceBytes);
          mma_bf16(sums + i / 2 * 4, fragments[2 * half], values.x, values.y);
          mma_bf16(others + i / 2 * 4, fragments[2 * half + 1], values.z, values.w);
        } else {
          Recipe::multiply((half == 0 ? sums : others) + i / 2 * 4, pieces.codes[half][0], pieces.codes[half][1],
                           load_shared_quad(group + lane / 4 * kSwizzledBytes + swizzled_piece(half)));
        }
      }
    }
#pragma unroll
    for (int i = 0; i < kWidth / 2; ++i) sums[i] += others[i];
  }

  template <int Halves>
  __device__ static void multiply_bf16(SharedTile codes, SharedTile tokens, Sums& sums) {
    begin_wgmmas(sums[0], sums[Halves - 1]);
#pragma unroll
    for (int i = 0; i < 4 * Halves; ++i)
      Wgmma<kWidth>::bf16(sums[i / 4], codes.at(i % 4 * 32), tokens.at(i / 4 * kWidth * kSwizzledBytes + i % 4 * 32),
                          true);
    end_wgmmas();
    await_wgmmas<0>(sums[0], sums[Halves - 1]);
  }

  /// The tensor cores add FP8 products in about 14 bits, so each step's are summed apart, and then added in f32.
  template <int Halves>
  __device__ static void multiply_fp8(SharedTile codes, SharedTile tokens, Sums& sums) {
#pragma unroll
    for (int half = 0; half < Halves; ++half) {
      float parts[kWidth / 2];
      begin_wgmmas(parts);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        Wgmma<kWidth>::e4m3(parts, codes.at(i * 32), tokens.at(half * kWidth * kSwizzledBytes + i * 32), i > 0);
      end_wgmmas();
      await_wgmmas<0>(parts);
#pragma unroll
      for (int i = 0; i < kWidth / 2; ++i) sums[half][i] += parts[i];
      pin(sums[half]);
    }
  }

  /// One box's weights are decoded while the last one's are multiplied. The last stage of inputs is not released.
  __device__ static void multiply_decoded(const Pieces& pieces, Ring& inputs, float (&sums)[kWidth / 2]) {
    Ring ahead = inputs;
    uint4 fragments[2][4];
    pin(sums);
#pragma unroll
    for (int first = 0; first < kBoxes; first += kStageBoxes) {
      pieces.decode(first, fragments[0]);
      const SharedTile tokens(ahead.await_filled());
      ahead.advance();
#pragma unroll
      for (int box = 0; box < kStageBoxes; ++box) {
        if (box > 0) pieces.decode(first + box, fragments[box % 2]);
        begin_wgmmas(fragments[box % 2]);
#pragma unroll
        for (int i = 0; i < 4; ++i)
          Wgmma<kWidth>::bf16(sums, fragments[box % 2][i], tokens.at(box * kBoxBytes + i * 32), true);
        end_wgmmas();
        await_wgmmas<1>();
        if (first > 0 && box == 0) inputs.release();
      }
    }
    await_wgmmas<0>(sums);
  }
#endif
};

}  // namespace rankbench::cuda
