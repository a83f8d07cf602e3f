// One warp's choice of experts for one token.
#pragma once

#include "kernels/device/kernel_launch.cuh"
#include "kernels/moe/moe.hpp"

namespace rankbench::cuda {

struct ExpertChoice {
  int expert;
  float weight;
};

template <int PerLane>
__device__ __forceinline__ ExpertChoice choose_among(const Router& router, const float* logits, int lane) {
  uint32_t keys[PerLane];  // ordered as the logits are; 0 once taken
  float values[PerLane];
#pragma unroll
  for (int i = 0; i < PerLane; ++i) {
    const bool present = i * kWarpLanes + lane < router.routed_experts();
    values[i] = present ? __ldcg(logits + i * kWarpLanes + lane) : -INFINITY;
    keys[i] = present ? max(1U, ordered_bits(values[i])) : 0;
  }
  const bool has_shared = router.shares_last && lane == router.top_k - 1;
  const float shared_logit = has_shared ? __ldcg(logits + router.experts - 1) : 0;
  uint32_t own_key = 0;
  int own_expert = 0;
#pragma unroll 1
  for (int slot = 0; slot < router.routed_slots(); ++slot) {
    uint32_t best = keys[0];
    int expert = lane;
#pragma unroll
    for (int i = 1; i < PerLane; ++i) {
      expert = keys[i] > best ? i * kWarpLanes + lane : expert;
      best = max(best, keys[i]);
    }
    const uint32_t best_of_all = __reduce_max_sync(kAllLanes, best);
    expert = __reduce_min_sync(kAllLanes, best == best_of_all ? expert : INT_MAX);
#pragma unroll
    for (int i = 0; i < PerLane; ++i) keys[i] = i * kWarpLanes + lane == expert ? 0 : keys[i];
    own_key = lane == slot ? best_of_all : own_key;
    own_expert = lane == slot ? expert : own_expert;
  }

  const float logit = from_ordered_bits(own_key);
  const float largest = __shfl_sync(kAllLanes, logit, 0);
  const float share = lane < router.routed_slots() ? expf(logit - largest) : 0;
  float summed = share;
  if (!router.renormalise) {
    summed = 0;
#pragma unroll
    for (const float value : values) summed += expf(value - largest);
  }
  ExpertChoice choice{own_expert, share / warp_sum(summed)};
  if (has_shared) choice = {router.experts - 1, gated<false>(1, shared_logit)};
  if (router.expert_scales != nullptr) choice.weight *= bf16_to_float(router.expert_scales[choice.expert]);
  return choice;
}

/// Lane s gets the choice for slot s; lanes from top_k on get expert 0.
__device__ __forceinline__ ExpertChoice choose_experts(const Router& router, int64_t token, int lane) {
  const float* logits = router.logits + token * router.logit_pitch();
  if (router.routed_experts() <= kWarpLanes) return choose_among<1>(router, logits, lane);
  if (router.routed_experts() <= 4 * kWarpLanes) return choose_among<4>(router, logits, lane);
  if (router.routed_experts() <= 8 * kWarpLanes) return choose_among<8>(router, logits, lane);
  return choose_among<kMostModelExperts / kWarpLanes>(router, logits, lane);
}

__device__ __forceinline__ void note_choice(const Router& router, int64_t token, int slot, int expert) {
  router.choices[token * router.top_k + slot] = expert;
  if (router.times_chosen != nullptr) atomicAdd(router.times_chosen + expert, 1U);
}

}  // namespace rankbench::cuda
