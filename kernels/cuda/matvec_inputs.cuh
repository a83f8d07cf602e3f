// Bringing a stripe's activations into its lanes' registers. Each lane needs 128 contiguous bytes, which would be 32
// cache lines a load if it fetched them itself; so the warps of a stripe load them coalesced into shared memory first.
#pragma once

#include "kernels/cuda/matvec_plan.hpp"
#include "kernels/cuda/tile_ring.cuh"
#include "kernels/formats/lane_math.hpp"
#include "kernels/operations.hpp"

namespace rankbench::cuda {

/// One thread's share of a stripe's inputs: pieces `first`, `first + step`, ... Columns from `cols` on are zero.
struct InputShare {
  float* staged;
  int cols;
  int first;
  int step;

  __device__ float* place_of(int col) const { return staged + col + col / kUnitCols * (kStagedUnitFloats - kUnitCols); }
};

/// Copies in the background, `Floats` at a time; that number must divide the columns.
template <int Floats>
__device__ __forceinline__ void stage_floats(const float* values, InputShare share) {
#pragma unroll 1
  for (int col = share.first * Floats; col < kStripeCols; col += share.step * Floats) {
    const bool present = col < share.cols;  // if not, no byte is read and zeros are written
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(share.place_of(col))),
                 "l"(values + (present ? col : 0)), "n"(4 * Floats), "r"(present ? 4 * Floats : 0)
                 : "memory");
  }
}

__device__ __forceinline__ uint4 load_eight_bf16(const Bf16Bits* first, int valid) {
  if (valid >= 8) return *reinterpret_cast<const uint4*>(first);
  uint64_t halves[2] = {};
#pragma unroll 1
  for (int i = 0; i < valid; ++i) {
    const uint64_t placed = uint64_t{first[i]} << (i % 4 * 16);
    halves[0] |= i < 4 ? placed : 0;
    halves[1] |= i < 4 ? 0 : placed;
  }
  return make_uint4(halves[0], halves[0] >> 32, halves[1], halves[1] >> 32);
}

/// A norm's gain is applied here and its 1 / rms to the finished sums, which saves a pass over the stream. Returns this
/// thread's sum of squares.
__device__ __forceinline__ float stage_normed(const Bf16Bits* stream, const Bf16Bits* gain, InputShare share) {
  float squares = 0;
#pragma unroll 1
  for (int col = share.first * 8; col < kStripeCols; col += share.step * 8) {
    const uint4 xs = load_eight_bf16(stream + col, share.cols - col);
    const uint4 gains = load_eight_bf16(gain + col, share.cols - col);
    const uint32_t x_words[] = {xs.x, xs.y, xs.z, xs.w};
    const uint32_t gain_words[] = {gains.x, gains.y, gains.z, gains.w};
    float scaled[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float x = Bf16::lane_weight(x_words, i);
      squares = fmaf(x, x, squares);
      scaled[i] = x * Bf16::lane_weight(gain_words, i);
    }
    auto* quads = reinterpret_cast<float4*>(share.place_of(col));
    quads[0] = {scaled[0], scaled[1], scaled[2], scaled[3]};
    quads[1] = {scaled[4], scaled[5], scaled[6], scaled[7]};
  }
  return squares;
}

/// The whole block calls this together, once it has staged.
template <class F>
__device__ __forceinline__ LaneInputs<F> take_lane_inputs(const float* staged, int lane) {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
  LaneInputs<F> inputs;
#pragma unroll
  for (int i = 0; i < kUnitCols; i += 4) {
    const float4 quad = *reinterpret_cast<const float4*>(staged + lane * kStagedUnitFloats + i);
    inputs.values[i] = quad.x;
    inputs.values[i + 1] = quad.y;
    inputs.values[i + 2] = quad.z;
    inputs.values[i + 3] = quad.w;
  }
  return inputs;
}

}  // namespace rankbench::cuda
