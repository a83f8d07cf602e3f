// Choosing experts, and grouping several tokens by them. Limited by the latency of a few loads.
//   route   one warp, for one token
//   choose  a warp a token
//   group   one block, a thread an expert, for many tokens. The order within an expert changes no result.
#include "kernels/moe/grouping.cuh"

namespace rankbench::cuda {
namespace {

constexpr int kChoosingWarps = 4;

__global__ void route_kernel(Router router) {
  begin_kernel();
  const int slot = threadIdx.x;
  const ExpertChoice choice = router.experts > kMostModelExperts
                                  ? choose_among<kMostExperts / kWarpLanes>(router, router.logits, slot)
                                  : choose_experts(router, 0, slot);
  if (slot >= router.top_k) return;
  note_choice(router, 0, slot, choice.expert);
  router.weights[slot] = choice.weight;
}

__global__ void choose_kernel(Grouping grouping) {
  begin_kernel();
  const int token = blockIdx.x * kChoosingWarps + threadIdx.x / kWarpLanes;
  if (token < grouping.tokens)
    note_choices(grouping, token, choose_experts(grouping.router, token, threadIdx.x % kWarpLanes));
}

__global__ void __launch_bounds__(kGroupingThreads) group_kernel(Grouping grouping) {
  __shared__ int next_places[kGroupingThreads];
  next_places[threadIdx.x] = 0;
  begin_kernel();
  __syncthreads();
  const int32_t* choices = grouping.router.choices;
  const int shared = grouping.router.routed_experts();
#pragma unroll 4
  for (int i = threadIdx.x; i < grouping.assignments(); i += kGroupingThreads) {
    if (choices[i] != shared) atomicAdd(next_places + choices[i], 1);
  }
  __syncthreads();
  next_places[threadIdx.x] = lay_out_tiles(grouping, next_places[threadIdx.x]);
  __syncthreads();
#pragma unroll 4
  for (int i = threadIdx.x; i < grouping.assignments(); i += kGroupingThreads) {
    const int place = grouping.places[i] = choices[i] != shared
                                               ? atomicAdd(next_places + choices[i], 1)
                                               : grouping.assignments() - grouping.tokens + i / grouping.router.top_k;
    grouping.assignments_at[place] = i;
  }
}

}  // namespace

Launch prepare(Gpu& gpu, const Route& op) {
  if (op.router.experts > kMostExperts || op.router.top_k > kMostRoutedExperts) {
    throw Unsupported("the GPU's router takes at most " + std::to_string(kMostRoutedExperts) + " of " +
                      std::to_string(kMostExperts) + " experts");
  }
  return kernel_launch(gpu, route_kernel, {1, kWarpLanes}, op.router);
}

Launch prepare_grouping(Gpu& gpu, const Grouping& grouping) {
  if (grouping.tokens <= kGroupingWarps) return [] {};
  const Launch choose = kernel_launch(
      gpu, choose_kernel, {dim3(ceil_div(grouping.tokens, kChoosingWarps)), kChoosingWarps * kWarpLanes}, grouping);
  if (grouping.tokens <= kMostSelfGroupedTokens) return choose;
  return in_sequence({choose, kernel_launch(gpu, group_kernel, {1, kGroupingThreads}, grouping)});
}

}  // namespace rankbench::cuda
