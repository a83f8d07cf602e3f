// One warp's part of decode attention (decode.cu): tiles of cached positions, and its softmax over them.
#pragma once

#include "kernels/attention/heads.cuh"

namespace rankbench::cuda::decode_attention {

constexpr int kTilePositions = 16;
constexpr int kMostStages = 6;

/// A tile in shared memory: its keys and then its values, a row a position.
template <int Dim, bool InFp8>
struct Tile {
  static constexpr int kRowBytes = InFp8 ? Dim : 2 * Dim;
  static constexpr int kQuads = kRowBytes / 16;
  static constexpr int kPitch = kRowBytes + 16;  // padded, for the banks
  static constexpr int kValuesAt = kTilePositions * kPitch;
  static constexpr int kBytes = 2 * kValuesAt;

  /// Rows from `positions` on are zero.
  __device__ static void fetch(uint32_t tile, const uint8_t* keys, const uint8_t* values, int first_slot, int slots,
                               int positions, int lane) {
#pragma unroll
    for (int i = 0; i < kTilePositions * kQuads / kWarpLanes; ++i) {
      const int row = (i * kWarpLanes + lane) / static_cast<unsigned>(kQuads);
      const int byte = (i * kWarpLanes + lane) % static_cast<unsigned>(kQuads) * 16;
      const int slot = first_slot + row < slots ? first_slot + row : first_slot + row - slots;
      const bool present = row < positions;
      const int offset = present ? slot * kRowBytes + byte : 0;
      copy_16_bytes(tile + row * kPitch + byte, keys + offset, present);
      copy_16_bytes(tile + kValuesAt + row * kPitch + byte, values + offset, present);
    }
  }

  /// Of 32 bytes of each row: the first 16 and then the others of rows 0 to 7, and the same of rows 8 to 15.
  template <bool Transposed>
  __device__ static uint4 load(uint32_t rows, int run, int lane) {
    return load_matrices<Transposed>(rows + (lane % 8 + lane / 16 * 8) * kPitch + lane / 8 % 2 * 16 + run * 32);
  }
};

/// Waits for the oldest of the tiles that this warp has asked for. The instruction takes only a constant.
template <int Stages = 1>
__device__ __forceinline__ void await_tile(int stages) {
  if constexpr (Stages < kMostStages) {
    if (stages > Stages) return await_tile<Stages + 1>(stages);
  }
  await_copy_groups<Stages - 1>();
  __syncwarp();
}

/// One warp's softmax over the positions that it has seen. Lane (g, t) has head g's scores, and heads 2t and 2t + 1's
/// sums: the scores come out of one `mma` just as the next, with the values transposed, takes them. An FP8 cache is
/// multiplied in FP16, which takes a quarter of BF16's instructions to decode to.
template <int Dim, bool InFp8>
struct RunningSoftmax {
  using Cached = Tile<Dim, InFp8>;

  uint32_t query[Dim / 8];
  float largest = kNoScore;
  float total = 0;  // of this lane's positions
  float sums[Dim / 16][4] = {};
  uint32_t weights[2];

  /// `words` is head g's BF16 query. A lane takes the columns that it will have of each key.
  __device__ RunningSoftmax(const uint32_t* words, int lane) {
#pragma unroll
    for (int i = 0; i < Dim / 8; ++i) {
      query[i] = words[InFp8 ? i / 2 * 8 + lane % 4 * 2 + i % 2 : i * 4 + lane % 4];
      if constexpr (InFp8) query[i] = pair_of(Bf16::lane_weight(query + i, 0), Bf16::lane_weight(query + i, 1));
    }
  }

  /// The column of `sums[chunk][i]`.
  __device__ static int column(int chunk, int i, int lane) {
    return chunk * 16 + (InFp8 ? lane / 4 * 2 + i / 2 : lane / 4 + i / 2 * 8);
  }

  __device__ void weigh(uint32_t tile, int positions, float scale, int lane) {
    float products[2][4] = {};
    const auto add = [&](int half, int chunk, uint32_t low, uint32_t high) {
      multiply(products[half], {query[2 * chunk], 0, query[2 * chunk + 1], 0}, low, high);
    };
#pragma unroll
    for (int run = 0; run < Cached::kQuads / 2; ++run) {
      const uint4 keys = Cached::template load<false>(tile, run, lane);
      if constexpr (InFp8) {
#pragma unroll
        for (int i = 0; i < 4; ++i) add(i / 2, 2 * run + i % 2, widen(word_of(keys, i), 0), widen(word_of(keys, i), 1));
      } else {
        add(0, run, keys.x, keys.y);
        add(1, run, keys.z, keys.w);
      }
    }
    float scores[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool present = lane % 4 * 2 + i % 2 + i / 2 * 8 < positions;
      scores[i] = present ? products[i / 2][i % 2] * scale : kNoScore;
    }
    const float new_largest = quad_max(fmaxf(fmaxf(fmaxf(scores[0], scores[1]), fmaxf(scores[2], scores[3])), largest));
    const float decay = two_to_the(largest - new_largest);
    largest = new_largest;
    total *= decay;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      weights[i] = pair_of(two_to_the(scores[2 * i] - largest), two_to_the(scores[2 * i + 1] - largest));
      const float2 rounded = InFp8 ? __half22float2(bits_as<__half2>(weights[i]))
                                   : __bfloat1622float2(bits_as<__nv_bfloat162>(weights[i]));
      total += rounded.x + rounded.y;
    }
    const float decays[] = {__shfl_sync(kAllLanes, decay, lane % 4 * 8),
                            __shfl_sync(kAllLanes, decay, lane % 4 * 8 + 4)};
#pragma unroll
    for (int i = 0; i < Dim / 4; ++i) sums[i / 4][i % 4] *= decays[i % 2];
  }

  __device__ void add_values(uint32_t tile, int lane) {
#pragma unroll
    for (int run = 0; run < Cached::kQuads / 2; ++run) {
      const uint4 values = Cached::template load<true>(tile + Cached::kValuesAt, run, lane);
      if constexpr (InFp8) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          // A word comes as two columns of each of two positions, and must be two positions of each column.
          const uint32_t early = permute_bytes(word_of(values, i), 0, 0x3120);
          const uint32_t late = permute_bytes(word_of(values, 2 + i), 0, 0x3120);
          multiply(sums[2 * run + i], {widen(early, 0), widen(early, 1), widen(late, 0), widen(late, 1)}, weights[0],
                   weights[1]);
        }
      } else {
        multiply(sums[run], values, weights[0], weights[1]);
      }
    }
  }

 private:
  __device__ static uint32_t widen(uint32_t codes, int half) { return Fp8HalfRecipe::widen_pair(codes, half); }

  __device__ static uint32_t pair_of(float low, float high) {
    return InFp8 ? bits_as<uint32_t>(__floats2half2_rn(low, high)) : round_to_bf16_pair(low, high);
  }

  __device__ static void multiply(float* into, const uint4& a, uint32_t b_low, uint32_t b_high) {
    if constexpr (InFp8) {
      RB_MMA("m16n8k16", "f16", into, a, b_low, b_high);
    } else {
      mma_bf16(into, a, b_low, b_high);
    }
  }
};

}  // namespace rankbench::cuda::decode_attention
