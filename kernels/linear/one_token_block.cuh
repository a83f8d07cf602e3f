// What the parts of the one-token kernel (one_token.cu) share.
#pragma once

#include "kernels/device/async_copies.cuh"
#include "kernels/linear/stream_plan.hpp"
#include "kernels/moe/choose_experts.cuh"
#include "kernels/peer/push.hpp"

namespace rankbench::cuda::one_token {

constexpr int kThreads = kStreamThreads + kWarpLanes;

/// A dense MLP's down stage is kPlain.
enum class Role { kPlain, kGateUp, kRoutedGateUp, kRoutedDown };

struct Job {
  StreamPlan plan;
  Weights weights;
  TokenInputs inputs;
  VectorOutput output;
  Router router;
  Activation activation;
  uint32_t* fetching;     // Gpu::fetching_flags
  push::Channel channel;  // of no ranks, unless the output is to be all-reduced
};

struct Control {
  uint64_t full[kMostStreamStages];
  uint64_t empty[kMostStreamStages];
  uint64_t waited;  // complete once the earlier kernels are
  ExpertChoice choices[kMostModelTopK];
  alignas(16) float squares[kStreamWarps];
  alignas(16) uint32_t sizes[kStreamWarps];
  uint32_t slot_sizes[kMostModelTopK];  // the largest of each slot's inputs, where they are quantised
};

static_assert(sizeof(Control) <= kStreamStaticBytes);

struct RingPlace {
  int stage = 0;
  uint32_t parity = 0;

  __device__ void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
};

/// Barrier 1 of the block, at which the fetching warp only reports, and only if it has chosen experts.
template <int Threads>
__device__ __forceinline__ void meet() {
  asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory");
}

template <Role R>
constexpr bool kRouted = R == Role::kRoutedGateUp || R == Role::kRoutedDown;

template <Role R>
constexpr int kRowStep = R == Role::kGateUp || R == Role::kRoutedGateUp ? 2 : 1;

/// A wide MLP's gate/up then still has only one block on each SM, which leaves the other half of it to down.
template <Role R>
constexpr int kRowsAThread = R == Role::kGateUp ? 2 : 1;

/// One block's rows, which it numbers from 0, and its shared memory.
template <Role R>
class Block {
 public:
  __device__ Block(const Job& whole, uint8_t* its_shared, Control& its_control)
      : job(whole), plan(whole.plan), shared(its_shared), control(its_control) {
    const int slots = R == Role::kRoutedGateUp ? plan.shape.separate_slots : 1;
    own_slot = blockIdx.x % slots;
    index_ = blockIdx.x / slots;
    blocks_ = ceil_div(plan.blocks - own_slot, slots);
    const int steps_each = plan.shape.rows / kRowStep<R> / blocks_;
    const int longer_blocks = plan.shape.rows / kRowStep<R> - steps_each * blocks_;
    count = (steps_each + (index_ < longer_blocks ? 1 : 0)) * kRowStep<R>;
    dealt_rows_ = steps_each * kRowStep<R> & -plan.tile_rows;
    rest_offset_ =
        (blocks_ - index_ - 1) * dealt_rows_ + (index_ * steps_each + min(index_, longer_blocks)) * kRowStep<R>;
  }

  __device__ int summed_slots() const { return R == Role::kRoutedDown ? plan.shape.summed_slots : 1; }
  __device__ int64_t matrix_row(int expert, int row) const {
    return int64_t{expert} * plan.shape.rows + expert_row(row);
  }

  /// Whole tiles are dealt out in turns, so that all blocks read from one stretch of memory; the rest evenly.
  __device__ int expert_row(int row) const {
    const int in_tile = row & (plan.tile_rows - 1);
    return row < dealt_rows_ ? (row - in_tile) * blocks_ + index_ * plan.tile_rows + in_tile : rest_offset_ + row;
  }

  const Job& job;
  const StreamPlan& plan;
  uint8_t* shared;
  Control& control;
  int own_slot;  // of a routed gate/up block
  int count;

 private:
  int index_;  // among the blocks of that slot
  int blocks_;
  int dealt_rows_;
  int rest_offset_;
};

}  // namespace rankbench::cuda::one_token
