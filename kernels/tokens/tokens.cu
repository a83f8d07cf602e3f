// The next token, and its embedding. All are limited by the latency of a few loads.
//   embed    a thread a column
//   cap      a thread a logit
//   propose  kCandidatesPerShard blocks striding over each sequence's logits
//   advance  a warp a sequence
#include "kernels/tokens/tokens.hpp"

#include "kernels/device/kernel_launch.cuh"

namespace rankbench::cuda {
namespace {

constexpr int kThreads = 1024;

__device__ uint64_t warp_best(uint64_t candidate) {
  const auto high = static_cast<uint32_t>(candidate >> 32);
  const uint32_t best_high = __reduce_max_sync(kAllLanes, high);
  const uint32_t best_low = __reduce_max_sync(kAllLanes, high == best_high ? static_cast<uint32_t>(candidate) : 0U);
  return (uint64_t{best_high} << 32) | best_low;
}

__global__ void embed_kernel(Embed op) {
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const int col = blockIdx.y * kThreads + threadIdx.x;
  if (col >= op.hidden) return;
  op.stream[int64_t{blockIdx.x} * op.hidden + col] =
      float_to_bf16(bf16_to_float(op.table[int64_t{op.ids[blockIdx.x]} * op.hidden + col]) * op.scale);
}

__global__ void cap_kernel(CapLogits op) {
  begin_kernel();
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (index < op.count) op.logits[index] = op.cap * tanhf(op.logits[index] / op.cap);
}

__global__ void propose_kernel(ProposeTokens op) {
  __shared__ uint64_t warp_bests[kThreads / kWarpLanes];
  begin_kernel();
  const float* logits = op.logits + int64_t{blockIdx.y} * op.count;
  uint64_t best = 0;
#pragma unroll 4
  for (int i = blockIdx.x * kThreads + threadIdx.x; i < op.count; i += kCandidatesPerShard * kThreads) {
    best = max(best, rank_candidate(logits[i], op.first_token + i));
  }
  best = warp_best(best);
  if (threadIdx.x % kWarpLanes == 0) warp_bests[threadIdx.x / kWarpLanes] = best;
  __syncthreads();
  if (threadIdx.x >= kWarpLanes) return;
  best = warp_best(warp_bests[threadIdx.x]);
  if (threadIdx.x == 0) op.candidates[blockIdx.y * kCandidatesPerShard + blockIdx.x] = best;
}

__global__ void advance_kernel(AdvanceTokens op) {
  const int position = op.cursors[blockIdx.x].position;
  begin_kernel();
  uint64_t best = 0;
  for (int shard = 0; shard < op.shards; ++shard) {
    const uint64_t* candidates = op.candidates + (shard * op.sequences + blockIdx.x) * kCandidatesPerShard;
#pragma unroll
    for (int i = 0; i < kCandidatesPerShard; i += kWarpLanes) best = max(best, candidates[i + threadIdx.x]);
  }
  best = warp_best(best);
  if (threadIdx.x != 0) return;
  op.tokens[blockIdx.x] = candidate_index(best);
  op.cursors[blockIdx.x].position = position + 1;
}

}  // namespace

Launch prepare(Gpu& gpu, const Embed& op) {
  return kernel_launch(gpu, embed_kernel, {dim3(op.tokens, ceil_div(op.hidden, kThreads)), kThreads}, op);
}

Launch prepare(Gpu& gpu, const CapLogits& op) {
  return kernel_launch(gpu, cap_kernel, {dim3(ceil_div<int64_t>(op.count, kThreads)), kThreads}, op);
}

Launch prepare(Gpu& gpu, const ProposeTokens& op) {
  return kernel_launch(gpu, propose_kernel, {dim3(kCandidatesPerShard, op.sequences), kThreads}, op);
}

Launch prepare(Gpu& gpu, const AdvanceTokens& op) {
  return kernel_launch(gpu, advance_kernel, {dim3(op.sequences), kWarpLanes}, op);
}

}  // namespace rankbench::cuda
