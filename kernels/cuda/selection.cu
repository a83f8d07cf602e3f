// Kernels that pick something: experts, the next token, its embedding. All are limited by the latency of a few loads.
//   top-k    one warp; each round takes the best candidate below the last one
//   embed    a thread a column
//   propose  kCandidatesPerShard blocks striding over each sequence's logits
//   advance  a warp a sequence
#include "core/errors.hpp"
#include "kernels/cuda/kernel_launch.cuh"
#include "kernels/cuda/prepare.hpp"

namespace rankbench::cuda {
namespace {

constexpr int kThreads = 1024;

__device__ uint64_t warp_best(uint64_t candidate) {
  const auto high = static_cast<uint32_t>(candidate >> 32);
  const uint32_t best_high = __reduce_max_sync(kAllLanes, high);
  const uint32_t best_low = __reduce_max_sync(kAllLanes, high == best_high ? static_cast<uint32_t>(candidate) : 0U);
  return (uint64_t{best_high} << 32) | best_low;
}

__global__ void top_k_kernel(TopK op) {
  __shared__ float logits[kMostExperts];
  begin_kernel();
  const Routing& routing = op.routing;
  const int lane = threadIdx.x;
#pragma unroll 8
  for (int expert = lane; expert < routing.experts; expert += kWarpLanes) logits[expert] = op.logits[expert];
  __syncwarp();

  uint64_t chosen = UINT64_MAX;
  int id = 0;  // of the slot with this lane's number
  for (int slot = 0; slot < routing.top_k; ++slot) {
    uint64_t best = 0;
    for (int expert = lane; expert < routing.experts; expert += kWarpLanes) {
      const uint64_t candidate = rank_candidate(logits[expert], expert);
      if (candidate < chosen) best = max(best, candidate);
    }
    chosen = warp_best(best);
    if (slot == lane && chosen != 0) id = candidate_index(chosen);
  }

  const float largest = logits[__shfl_sync(kAllLanes, id, 0)];
  const float weight = lane < routing.top_k ? expf(logits[id] - largest) : 0;
  const float total = warp_sum(weight);
  if (lane >= routing.top_k) return;
  routing.ids[lane] = id;
  routing.weights[lane] = weight / total;
}

__global__ void embed_kernel(Embed op) {
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const int col = blockIdx.y * kThreads + threadIdx.x;
  if (col >= op.hidden) return;
  op.stream[int64_t{blockIdx.x} * op.hidden + col] = op.table[int64_t{op.ids[blockIdx.x]} * op.hidden + col];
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
  const int position = op.cursor->position;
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
  if (blockIdx.x == 0) op.cursor->position = position + 1;
}

}  // namespace

Launch prepare(Gpu& gpu, const TopK& op) {
  if (op.routing.experts > kMostExperts || op.routing.top_k > kMostRoutedExperts) {
    throw Unsupported("the GPU's router takes at most " + std::to_string(kMostRoutedExperts) + " of " +
                      std::to_string(kMostExperts) + " experts");
  }
  return kernel_launch(gpu, top_k_kernel, {1, kWarpLanes}, op);
}

Launch prepare(Gpu& gpu, const Embed& op) {
  return kernel_launch(gpu, embed_kernel, {dim3(op.tokens, ceil_div(op.hidden, kThreads)), kThreads}, op);
}

Launch prepare(Gpu& gpu, const ProposeTokens& op) {
  return kernel_launch(gpu, propose_kernel, {dim3(kCandidatesPerShard, op.sequences), kThreads}, op);
}

Launch prepare(Gpu& gpu, const AdvanceTokens& op) {
  return kernel_launch(gpu, advance_kernel, {dim3(op.sequences), kWarpLanes}, op);
}

}  // namespace rankbench::cuda
