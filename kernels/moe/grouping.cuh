// The steps of grouping several tokens by their experts, for a block of kMostModelExperts threads.
#pragma once

#include <cub/block/block_scan.cuh>

#include "kernels/linear/token_kernels.hpp"
#include "kernels/moe/choose_experts.cuh"

namespace rankbench::cuda {

constexpr int kGroupingThreads = kMostModelExperts;
constexpr int kGroupingWarps = kGroupingThreads / kWarpLanes;

/// By one warp.
__device__ __forceinline__ void note_choices(const Grouping& grouping, int token, ExpertChoice choice) {
  const int slot = threadIdx.x % kWarpLanes;
  if (slot >= grouping.router.top_k) return;
  note_choice(grouping.router, token, slot, choice.expert);
  grouping.weights[token * grouping.router.top_k + slot] = choice.weight;
}

/// Writes the tiles. A thread is a routed expert: it gives its count of assignments, and gets its first place. A shared
/// expert's places and tiles come last.
__device__ __forceinline__ int lay_out_tiles(const Grouping& grouping, int count) {
  using Scan = cub::BlockScan<int2, kGroupingThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  int2 before{};  // places and tiles
  int2 all{};
  const auto add = [](int2 first, int2 second) { return int2{first.x + second.x, first.y + second.y}; };
  Scan(storage).ExclusiveScan({count, ceil_div(count, grouping.tile_tokens)}, before, int2{}, add, all);
  for (int done = 0; done < count; done += grouping.tile_tokens)
    grouping.tiles[before.y++] = {static_cast<int>(threadIdx.x), before.x + done,
                                  min(grouping.tile_tokens, count - done)};
  for (int later = threadIdx.x; all.y + later < grouping.most_tiles; later += kGroupingThreads) {
    const int done = later * grouping.tile_tokens;
    const bool is_shared = grouping.router.shares_last && done < grouping.tokens;
    grouping.tiles[all.y + later] = is_shared ? TokenTile{grouping.router.experts - 1, all.x + done,
                                                          min(grouping.tile_tokens, grouping.tokens - done)}
                                              : TokenTile{};
  }
  return before.x;
}

/// For up to kMostSelfGroupedTokens, in a kernel with a block for each and one more. Every block learns all the
/// choices, which is quicker than waiting for another kernel to. The last lays out the tiles. In the others, lane s of
/// every warp gets the place of the token's slot s.
__device__ __forceinline__ int group_own_token(const Grouping& grouping) {
  __shared__ int16_t choices[kMostSelfGroupedTokens * kMostModelTopK];
  __shared__ int counts[kGroupingThreads];  // by expert in the last block, and otherwise by slot
  const int lane = threadIdx.x % kWarpLanes;
  const int warp = threadIdx.x / kWarpLanes;
  const int top_k = grouping.router.top_k;
  counts[threadIdx.x] = 0;
  if (grouping.tokens > kGroupingWarps) {
    for (int i = threadIdx.x; i < grouping.assignments(); i += kGroupingThreads)
      choices[i] = static_cast<int16_t>(__ldcg(grouping.router.choices + i));
  } else if (warp < grouping.tokens) {
    const ExpertChoice choice = choose_experts(grouping.router, warp, lane);
    if (lane < top_k) choices[warp * top_k + lane] = static_cast<int16_t>(choice.expert);
    if (warp == blockIdx.x) note_choices(grouping, warp, choice);
  }
  __syncthreads();
  if (blockIdx.x == grouping.tokens) {
    for (int i = threadIdx.x; i < grouping.assignments(); i += kGroupingThreads) {
      if (choices[i] < grouping.router.routed_experts()) atomicAdd(counts + choices[i], 1);
    }
    __syncthreads();
    return lay_out_tiles(grouping, counts[threadIdx.x]);
  }
  if (warp < top_k) {
    const int own = blockIdx.x * top_k + warp;
    int earlier = 0;
    for (int i = lane; i < grouping.assignments(); i += kWarpLanes)
      earlier += choices[i] < choices[own] + (i < own ? 1 : 0);
    const int place = __reduce_add_sync(kAllLanes, earlier);
    if (lane == 0) {
      counts[warp] = grouping.places[own] = place;
      grouping.assignments_at[place] = own;
    }
  }
  __syncthreads();
  return counts[lane];
}

}  // namespace rankbench::cuda
