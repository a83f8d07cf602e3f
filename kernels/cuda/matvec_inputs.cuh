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
