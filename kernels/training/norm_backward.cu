// The gradients of a norm, reading the input and the output's gradient once. Limited by device memory.
//   rows     as many blocks as fit at once, each taking every so many rows while the next waits in L2. A thread keeps
//            the same 16 columns: their sums for the gain in registers, and for the bias in shared memory.
//   columns  adds the blocks' sums in a fixed order: a block for 32 columns, its warps striding over the sums
#include <algorithm>

#include "kernels/training/row_operations.hpp"
#include "kernels/training/row_units.cuh"

namespace rankbench::cuda {
namespace {

constexpr int kUnits = 2;
constexpr int kMostThreads = kWidestRow / (8 * kUnits);
constexpr int kColumnWarps = 16;

/// `sums` is [gain, bias][block][col].
template <bool Centred>
__global__ void __launch_bounds__(kMostThreads) rows_kernel(NormBackward op, float* sums) {
  __shared__ float parts[2][2][kWarpLanes];  // rows take turns with two sets, so that no barrier guards their reuse
  extern __shared__ float4 bias_memory[];    // [unit][half][thread]
  begin_kernel();
  const auto bias_sums = [](int unit, int half) -> float4& {
    return bias_memory[(2 * unit + half) * blockDim.x + threadIdx.x];
  };
  const auto first_col = [](int unit) { return static_cast<int>(threadIdx.x + unit * blockDim.x) * 8; };
  const float per_col = __fdividef(1, static_cast<float>(op.cols));
  float gain_sums[kUnits][8] = {};
  for (int i = 0; Centred && i < 2 * kUnits; ++i) bias_sums(i / 2, i % 2) = {};
  int turn = 0;
#pragma unroll 1
  for (int row = blockIdx.x; row < op.rows; row += gridDim.x, turn ^= 1) {
    const int64_t start = int64_t{row} * op.cols;
    Octet inputs[kUnits] = {};
    Octet gradients[kUnits] = {};
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      if (first_col(unit) >= op.cols) continue;
      inputs[unit] = load_octet(op.input + start + first_col(unit));
      gradients[unit] = load_octet(op.out_gradient + start + first_col(unit));
    }
    const RowStatistics statistics = op.statistics[row];
    if (row + gridDim.x < op.rows && threadIdx.x * 16 < op.cols) {
      const int64_t next = start + int64_t{gridDim.x} * op.cols + threadIdx.x * 16;
      prefetch_to_l2(op.input + next);
      prefetch_to_l2(op.out_gradient + next);
    }
    const float offset = Centred ? statistics.mean : 0;
    float along = 0;  // sums of gain * gradient: times the normed input, and alone
    float total = 0;
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      const Octet gain = load_octet(op.gain + min(first_col(unit), op.cols - 8));
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float product = (inputs[unit][i] - offset) * statistics.inverse_deviation * gradients[unit][i];
        gain_sums[unit][i] += product;
        along = fmaf(product, gain[i], along);
        if (Centred) total = fmaf(gradients[unit][i], gain[i], total);
      }
#pragma unroll
      for (int half = 0; Centred && half < 2; ++half) {
        const auto at = [&](int i) { return gradients[unit][4 * half + i]; };
        float4& sum = bias_sums(unit, half);
        sum = {sum.x + at(0), sum.y + at(1), sum.z + at(2), sum.w + at(3)};
      }
    }
    const float slope = -block_sum(along, parts[turn][0]) * per_col * statistics.inverse_deviation;
    const float shift = Centred ? -block_sum(total, parts[turn][1]) * per_col : 0;
#pragma unroll
    for (int unit = 0; unit < kUnits; ++unit) {
      const int col = first_col(unit);
      if (col >= op.cols) continue;
        // Hides that these are the values from above, which the compiler would keep unpacked in twice the registers.
#pragma unroll
      for (int i = 0; i < 4; ++i) asm volatile("" : "+r"(inputs[unit].pairs[i]), "+r"(gradients[unit].pairs[i]));
      const Octet gain = load_octet(op.gain + col);
      const Octet addend = op.addend != nullptr ? load_octet(op.addend + start + col) : Octet{};
      store_octet(op.input_gradient + start + col, round_octet([&](int i) {
                    const float inner = fmaf(inputs[unit][i] - offset, slope, fmaf(gradients[unit][i], gain[i], shift));
                    return fmaf(inner, statistics.inverse_deviation, addend[i]);
                  }));
    }
  }
#pragma unroll
  for (int unit = 0; unit < kUnits; ++unit) {
    if (first_col(unit) >= op.cols) continue;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float* to = sums + int64_t{blockIdx.x} * op.cols + first_col(unit) + 4 * half;
      const float* from = gain_sums[unit] + 4 * half;
      *reinterpret_cast<float4*>(to) = {from[0], from[1], from[2], from[3]};
      if (Centred) *reinterpret_cast<float4*>(to + int64_t{gridDim.x} * op.cols) = bias_sums(unit, half);
    }
  }
}

__global__ void __launch_bounds__(kColumnWarps* kWarpLanes)
    columns_kernel(NormBackward op, const float* sums, int blocks) {
  __shared__ float parts[kColumnWarps][kWarpLanes];
  begin_kernel();
  const int col = min(static_cast<int>(blockIdx.x * kWarpLanes + threadIdx.x), op.cols - 1);
  sums += int64_t{blockIdx.y} * blocks * op.cols + col;
  float sum = 0;
#pragma unroll 8
  for (int block = threadIdx.y; block < blocks; block += kColumnWarps) sum += sums[int64_t{block} * op.cols];
  parts[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y != 0 || blockIdx.x * kWarpLanes + threadIdx.x >= op.cols) return;
  for (int warp = 1; warp < kColumnWarps; ++warp) sum += parts[warp][threadIdx.x];
  (blockIdx.y == 0 ? op.gain_gradient : op.bias_gradient)[col] = sum;
}

}  // namespace

Launch prepare(Gpu& gpu, const NormBackward& op) {
  constexpr int kMostBlocksAMultiprocessor = 8;  // or narrow rows would leave more sums than they have values
  require_row_width(op.cols);
  const bool centred = op.kind == NormKind::kLayer;
  Grid rows = row_grid(1, op.cols, 8 * kUnits);
  const int resident =
      std::min<int>(kMostThreads / rows.threads.x, kMostBlocksAMultiprocessor) * gpu.limits().multiprocessors;
  const int blocks = ceil_div(op.rows, ceil_div(op.rows, resident));
  rows.blocks.x = blocks;
  rows.shared_bytes = centred ? static_cast<int>(rows.threads.x * 8 * kUnits * sizeof(float)) : 0;
  const unsigned sets = centred ? 2 : 1;
  const std::shared_ptr<void> memory = gpu.scratch(int64_t{sets} * blocks * op.cols * sizeof(float));
  auto* sums = static_cast<float*>(memory.get());
  const Grid columns{{static_cast<unsigned>(ceil_div(op.cols, kWarpLanes)), sets},
                     {kWarpLanes, kColumnWarps},
                     0,
                     cudaSharedmemCarveoutDefault};
  return keeping(memory,
                 in_sequence({kernel_launch(gpu, centred ? rows_kernel<true> : rows_kernel<false>, rows, op, sums),
                              kernel_launch(gpu, columns_kernel, columns, op, sums, blocks)}));
}

}  // namespace rankbench::cuda
