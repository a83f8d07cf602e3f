// What comes before and after a multiplication of several tokens. Limited by latency in decode, by memory in prefill.
//   stage  a block a row of the inputs: norm, quantisation, and the move to its places
//   end    a thread for each four rows of a few assignments: the sum over splits, and the Ending
//   mix    a thread for each four rows of a token: the sum over its experts
#include <algorithm>

#include "kernels/linear/ending.cuh"
#include "kernels/moe/grouping.cuh"

namespace rankbench::cuda {
namespace {

constexpr int kMostStageThreads = kGroupingThreads;
constexpr int kMostHeldQuads = 4;  // in a thread's registers; a longer row is read twice
constexpr int kThreads = 256;
constexpr int kMixThreads = 128;

__device__ int place_of(const Grouping& grouping, int assignment) {
  return grouping.is_routed() ? grouping.places[assignment] : assignment;
}

/// One row goes to `copies` places: a token's to that of each of its experts.
template <bool Groups>
__global__ void __launch_bounds__(kMostStageThreads, 2)
    stage_kernel(Grouping grouping, StagedInputs staged, TokenInputs inputs, int quads, int copies) {
  constexpr int kHeldQuads = Groups ? 1 : kMostHeldQuads;
  __shared__ float warp_squares[kMostStageThreads / kWarpLanes];
  __shared__ uint32_t warp_sizes[kMostStageThreads / kWarpLanes];
  const auto* gains = reinterpret_cast<const uint4*>(inputs.norm_gain);
  const auto* row = reinterpret_cast<const uint4*>(inputs.values) + int64_t{blockIdx.x} * quads;
  const int lane = threadIdx.x % kWarpLanes;
  const auto held_quad = [](int i) { return static_cast<int>(i * blockDim.x + threadIdx.x); };
  let_next_kernel_start();
  uint4 held_gains[kHeldQuads];
#pragma unroll
  for (int i = 0; i < kHeldQuads; ++i)
    held_gains[i] = gains != nullptr && held_quad(i) < quads ? gains[held_quad(i)] : uint4{};
  wait_for_earlier_kernels();

  uint4 held[kHeldQuads];
#pragma unroll
  for (int i = 0; i < kHeldQuads; ++i)
    held[i] = held_quad(i) < quads && blockIdx.x < inputs.tokens ? row[held_quad(i)] : uint4{};
  int own_place = 0;
  if constexpr (Groups) {
    own_place = group_own_token(grouping);
    if (blockIdx.x == inputs.tokens) return;
  } else if (lane < copies) {
    own_place = place_of(grouping, blockIdx.x * copies + lane);
  }
  float squares = 0;
  uint32_t largest = 0;  // two BF16 sizes
#pragma unroll
  for (int i = 0; i < kHeldQuads; ++i) {
    if (held_quad(i) >= quads) break;
    if (gains != nullptr) squares += apply_gains(held[i], held_gains[i]);
    largest = larger_sizes(largest, held[i]);
  }
#pragma unroll 1
  for (int quad = held_quad(kHeldQuads); quad < quads; quad += blockDim.x) {
    uint4 values = row[quad];
    if (gains != nullptr) squares += apply_gains(values, gains[quad]);
    largest = larger_sizes(largest, values);
  }
  squares = warp_sum(squares);
  largest = warp_largest_size(largest);
  if (lane == 0) {
    warp_squares[threadIdx.x / kWarpLanes] = squares;
    warp_sizes[threadIdx.x / kWarpLanes] = largest;
  }
  __syncthreads();
  const bool has_warp = lane < blockDim.x / kWarpLanes;
  const float scale = staged.in_fp8 ? e4m3_scale(__reduce_max_sync(kAllLanes, has_warp ? warp_sizes[lane] : 0)) : 1;
  if (threadIdx.x < kWarpLanes) {
    squares = warp_sum(has_warp ? warp_squares[lane] : 0);
    const float inverse_rms = gains != nullptr ? rsqrtf(squares / (8 * quads) + inputs.norm_epsilon) : 1;
    if (lane < copies) staged.scales[own_place] = scale * inverse_rms;
  }

  // Whole warps come here together, since lanes know one place each.
  const Divisor divisor(scale);
  const auto store = [&](int quad, const uint4& values) {
    const uint2 codes = staged.in_fp8 ? quantise_quad(values, divisor) : uint2{};
    const int word = staged.shuffled_parts > 0 ? staged.shuffled_word(quad, 0) : 0;
#pragma unroll 1
    for (int copy = 0; copy < copies; ++copy) {
      void* to =
          static_cast<uint8_t*>(staged.values) + int64_t{__shfl_sync(kAllLanes, own_place, copy)} * staged.row_bytes();
      if (quad >= staged.cols / 8) continue;
      if (staged.in_fp8) {
        static_cast<uint2*>(to)[quad] = codes;
      } else if (staged.shuffled_parts == 0) {
        static_cast<uint4*>(to)[quad] = values;
      } else {
#pragma unroll
        for (int i = 0; i < 4; ++i) static_cast<uint32_t*>(to)[word + 4 * i] = word_of(values, i);
      }
    }
  };
#pragma unroll
  for (int i = 0; i < kHeldQuads; ++i) {
    if (held_quad(i) - lane < staged.cols / 8) store(held_quad(i), held[i]);
  }
#pragma unroll 1
  for (int quad = held_quad(kHeldQuads); quad - lane < staged.cols / 8; quad += blockDim.x) {
    uint4 values = quad < quads ? row[quad] : uint4{};
    if (gains != nullptr && quad < quads) apply_gains(values, gains[quad]);
    store(quad, values);
  }
}

__global__ void __launch_bounds__(kThreads) end_kernel(const __grid_constant__ Multiplication job, int rows) {
  begin_kernel();
  const Grouping& grouping = job.grouping;
  const FourRows own{static_cast<int>(blockIdx.y * kThreads + threadIdx.x) * kRowsEach, rows};
  if (own.row >= rows) return;
  const int place = place_of(grouping, blockIdx.x);
  const RowTerms terms(job.weights, own, grouping.is_routed() ? grouping.router.choices[blockIdx.x] : 0);
  const float scale = job.inputs.scales != nullptr ? job.inputs.scales[place] : 1;
  const uint2 residual = own.residual(job.ending.output, blockIdx.x);
  const Products& products = job.products;
  const auto* parts =
      static_cast<const float4*>(products.values) + (int64_t{place} * products.pitch + own.row) / kRowsEach;
  const int64_t stride = int64_t{grouping.assignments()} * products.pitch / kRowsEach;
  float4 sum{};
#pragma unroll 4
  for (int split = 0; split < products.splits; ++split) sum = sum + parts[split * stride];
  own.end(job.ending, blockIdx.x, terms.apply(sum, scale), residual);
}

/// Of a dense matrix's whole sums, for many tokens. All of a thread's loads are in flight together.
template <class Four, int Tokens>
__global__ void __launch_bounds__(kThreads, 4) end_dense_kernel(const __grid_constant__ Multiplication job, int rows) {
  const FourRows own{static_cast<int>(blockIdx.x * kThreads + threadIdx.x) * kRowsEach, rows};
  __builtin_assume(rows % kRowsEach == 0);
  const RowTerms terms = own.row < rows ? RowTerms(job.weights, own, 0) : RowTerms();
  begin_kernel();
  if (own.row >= rows) return;
  Four sums[Tokens];
  float scales[Tokens];
  uint2 residuals[Tokens];
#pragma unroll
  for (int i = 0; i < Tokens; ++i) {
    const int token = min(static_cast<int>(blockIdx.y) * Tokens + i, job.grouping.tokens - 1);
    sums[i] = static_cast<const Four*>(job.products.values)[(int64_t{token} * rows + own.row) / kRowsEach];
    scales[i] = job.inputs.scales != nullptr ? job.inputs.scales[token] : 1;
    residuals[i] = own.residual(job.ending.output, token);
  }
#pragma unroll
  for (int i = 0; i < Tokens; ++i) {
    const int token = blockIdx.y * Tokens + i;
    if (token < job.grouping.tokens)
      own.end(job.ending, token, terms.apply(widen_four(sums[i]), scales[i]), residuals[i]);
  }
}

template <class Four>
__global__ void __launch_bounds__(kMixThreads)
    mix_kernel(Grouping grouping, const Four* terms, int rows, VectorOutput output) {
  constexpr int kAtOnce = 8;
  begin_kernel();
  const FourRows own{static_cast<int>(blockIdx.y * kMixThreads + threadIdx.x) * kRowsEach, rows};
  __builtin_assume(rows % kRowsEach == 0);
  if (own.row >= rows) return;
  const int top_k = grouping.router.top_k;
  const uint2 residual = own.residual(output, blockIdx.x);
  float4 sum{};
#pragma unroll 1
  for (int first = 0; first < top_k; first += kAtOnce) {
    Four parts[kAtOnce];
    float weights[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int64_t assignment = blockIdx.x * top_k + first + i;
      parts[i] = first + i < top_k ? terms[(assignment * rows + own.row) / kRowsEach] : Four{};
      weights[i] = first + i < top_k ? grouping.weights[assignment] : 0;
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const float4 part = widen_four(parts[i]);
      sum = {fmaf(weights[i], part.x, sum.x), fmaf(weights[i], part.y, sum.y), fmaf(weights[i], part.z, sum.z),
             fmaf(weights[i], part.w, sum.w)};
    }
  }
  own.end({output}, blockIdx.x, sum, residual);
}

}  // namespace

Launch prepare_staging(Gpu& gpu, const Multiplication& job, const TokenInputs& inputs) {
  // A few rows are soonest done by many threads, and many rows by many blocks on an SM.
  const int quads = job.weights.cols / 8;
  const int wanted = inputs.tokens > 2 * gpu.limits().multiprocessors ? ceil_div(quads, kMostHeldQuads) : quads;
  const bool groups =
      job.grouping.is_routed() && job.ending.activations != nullptr && inputs.tokens <= kMostSelfGroupedTokens;
  const Grid grid = groups ? Grid{dim3(inputs.tokens + 1), kGroupingThreads}
                           : Grid{dim3(inputs.tokens), dim3(std::min(round_up(wanted, kWarpLanes), kMostStageThreads))};
  return kernel_launch(gpu, groups ? stage_kernel<true> : stage_kernel<false>, grid, job.grouping, job.inputs, inputs,
                       quads, job.grouping.assignments() / inputs.tokens);
}

Launch prepare_ending(Gpu& gpu, const Multiplication& job) {
  const int rows = job.rows();
  const int across = ceil_div(rows, kThreads * kRowsEach);
  const int tokens = job.grouping.tokens;
  if (job.products.in_bf16)
    return kernel_launch(gpu, end_dense_kernel<uint2, 8>, {dim3(across, ceil_div(tokens, 8)), kThreads}, job, rows);
  if (!job.grouping.is_routed() && job.products.splits == 1 && job.products.pitch == rows && tokens > kMostMmaTokens)
    return kernel_launch(gpu, end_dense_kernel<float4, 4>, {dim3(across, ceil_div(tokens, 4)), kThreads}, job, rows);
  return kernel_launch(gpu, end_kernel, {dim3(job.grouping.assignments(), across), kThreads}, job, rows);
}

Launch prepare_mixing(Gpu& gpu, const Grouping& grouping, const VectorOutput& terms, int rows,
                      const VectorOutput& output) {
  const Grid grid{dim3(grouping.tokens, ceil_div(rows, kMixThreads * kRowsEach)), kMixThreads};
  if (terms.values != nullptr)
    return kernel_launch(gpu, mix_kernel<float4>, grid, grouping, reinterpret_cast<const float4*>(terms.values), rows,
                         output);
  return kernel_launch(gpu, mix_kernel<uint2>, grid, grouping, reinterpret_cast<const uint2*>(terms.stream), rows,
                       output);
}

}  // namespace rankbench::cuda
