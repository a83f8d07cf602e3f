// A block a token, and a thread for each 8 columns. Limited by latency in decode, and by memory in prefill: a row's
// later readings come from L1.
#include <algorithm>

#include "kernels/device/placeholders.cuh"
#include "kernels/linear/piece_math.cuh"
#include "kernels/post_norm/post_norm.hpp"

namespace rankbench::cuda {
namespace {

constexpr int kMostThreads = 1024;
constexpr int kStaticBytes = sizeof(float[3][kWarpLanes]);  // the most that `warp_sums` takes

struct Eight {
  float values[8];

  __device__ Eight(const Bf16Bits* row, int quad) {
    const uint4 words = reinterpret_cast<const uint4*>(row)[quad];
#pragma unroll
    for (int i = 0; i < 8; ++i) values[i] = Bf16::lane_weight(&words.x, i);
  }
};

/// Of the row whose quads `read` gives.
template <class Read>
__device__ float inverse_rms(const AddNormed& op, float (&warp_sums)[kWarpLanes], const Read& read) {
  float squares = 0;
  for (int quad = threadIdx.x; quad < op.hidden / 8; quad += blockDim.x) {
#pragma unroll
    for (const float value : read(quad).values) squares = fmaf(value, value, squares);
  }
  const int lane = threadIdx.x % kWarpLanes;
  squares = warp_sum(squares);
  if (lane == 0) warp_sums[threadIdx.x / kWarpLanes] = squares;
  __syncthreads();
  return rsqrtf(warp_sum(lane < blockDim.x / kWarpLanes ? warp_sums[lane] : 0) / op.hidden + op.norm_epsilon);
}

template <int Terms>
__global__ void __launch_bounds__(kMostThreads) add_normed_kernel(AddNormed op, Placeholders placeholders) {
  __shared__ float warp_sums[Terms + 1][kWarpLanes];
  if (placeholders.hold_place()) return;
  const int64_t first = int64_t{blockIdx.x} * op.hidden;
  if (threadIdx.x < op.hidden / 8) {
    prefetch_to_l2(op.gain + 8 * threadIdx.x);
#pragma unroll
    for (int which = 0; Terms == 2 && which < Terms; ++which) prefetch_to_l2(op.term_gains[which] + 8 * threadIdx.x);
  }
  const float scalar = op.scalar != nullptr ? bf16_to_float(*op.scalar) : 1;
  wait_for_earlier_kernels();
  let_next_kernel_start();
  float scales[Terms];
  if constexpr (Terms == 2) {
#pragma unroll
    for (int which = 0; which < Terms; ++which)
      scales[which] = inverse_rms(op, warp_sums[which], [&](int quad) { return Eight(op.terms[which] + first, quad); });
  }
  const auto read_term = [&](int quad) {
    Eight term(op.terms[0] + first, quad);
    if constexpr (Terms == 2) {
      const Eight other(op.terms[1] + first, quad);
      const Eight gains[] = {{op.term_gains[0], quad}, {op.term_gains[1], quad}};
#pragma unroll
      for (int i = 0; i < 8; ++i)
        term.values[i] =
            term.values[i] * scales[0] * gains[0].values[i] + other.values[i] * scales[1] * gains[1].values[i];
    }
    return term;
  };
  const float scale = inverse_rms(op, warp_sums[Terms], read_term);
  for (int quad = threadIdx.x; quad < op.hidden / 8; quad += blockDim.x) {
    const Eight term = read_term(quad);
    const Eight gain(op.gain, quad);
    const Eight stream(op.stream + first, quad);
    const auto sum = [&](int i) { return fmaf(term.values[i] * scale, gain.values[i], stream.values[i]) * scalar; };
    const auto pair = [&](int i) { return round_to_bf16_pair(sum(i), sum(i + 1)); };
    reinterpret_cast<uint4*>(op.stream + first)[quad] = {pair(0), pair(2), pair(4), pair(6)};
  }
}

}  // namespace

Launch prepare(Gpu& gpu, const AddNormed& op) {
  Grid grid{dim3(op.tokens), dim3(std::min(kMostThreads, round_up(op.hidden / 8, kWarpLanes)))};
  const Placeholders placeholders =
      op.tokens == 1 ? Placeholders::pad(grid, gpu.limits(), kStaticBytes) : Placeholders();
  return kernel_launch(gpu, op.terms[1] != nullptr ? add_normed_kernel<2> : add_normed_kernel<1>, grid, op,
                       placeholders);
}

}  // namespace rankbench::cuda
