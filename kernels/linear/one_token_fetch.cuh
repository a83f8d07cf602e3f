// The one-token kernel's fetching warp. It starts as the kernel before it stops (fetching_flag.cuh).
#pragma once

#include "kernels/device/fetching_flag.cuh"
#include "kernels/linear/one_token_block.cuh"

namespace rankbench::cuda::one_token {

constexpr int kPrefetchBytes = 16 * 1024;  // into L2, once the ring is full

template <Role R>
class Fetcher {
 public:
  __device__ explicit Fetcher(const Block<R>& block) : block_(block), job_(block.job), plan_(block.plan) {}

  __device__ void run() const {
    const int lane = threadIdx.x;
    volatile uint32_t* flag = fetching_flag(job_.fetching);
    // Gate/up cannot know its experts before the router has finished. Down can: it starts only after gate/up's wait.
    if (R == Role::kRoutedGateUp) {
      *flag = 1;
      wait_for_earlier_kernels();
    }
    ExpertChoice choice{};
    if constexpr (kRouted<R>) {
      choice = choose_experts(job_.router, 0, lane);
      if (lane < job_.router.top_k)
        block_.control.choices[lane] = {choice.expert, R == Role::kRoutedDown ? choice.weight : 0};
      asm volatile("bar.arrive 1, %0;" ::"n"(kThreads) : "memory");
    }
    if (R != Role::kRoutedGateUp) {
      while (!is_complete(shared_address(&block_.control.waited), 0) && *flag != 0) __nanosleep(100);
      *flag = 1;
    }
    fetch_tiles(choice.expert);
    *flag = 0;
    if (R == Role::kRoutedGateUp && blockIdx.x == 0 && lane < job_.router.top_k)
      note_choice(job_.router, 0, lane, choice.expert);
    if (!RB_BULK_COPIES) asm volatile("cp.async.wait_all;" ::: "memory");
  }

 private:
  /// Lane s has slot s's expert.
  __device__ void fetch_tiles(int own_expert) const {
    RingPlace next;
    RingPlace oldest;
    int fetched = 0;
    int in_flight = 0;
#pragma unroll 1
    for (int slot = 0; slot < block_.summed_slots(); ++slot) {
      const int expert = kRouted<R> ? __shfl_sync(kAllLanes, own_expert, slot + block_.own_slot) : 0;
      const auto tile_at = [&](int row) {
        return static_cast<const uint8_t*>(job_.weights.data) + block_.matrix_row(expert, row) * plan_.layout.bytes;
      };
      const auto rows_at = [&](int row) { return min(plan_.tile_rows, block_.count - row); };
#pragma unroll 1
      for (int row = 0; row < block_.count; row += plan_.tile_rows) {
#pragma unroll 1
        for (int offset = 0; offset < plan_.layout.bytes; offset += plan_.chunk_bytes, ++fetched) {
          const bool early = fetched < plan_.stages;
          if (in_flight < (early && R != Role::kRoutedGateUp ? plan_.early_in_flight : plan_.in_flight)) {
            ++in_flight;
          } else {
            await_barrier(shared_address(block_.control.full + oldest.stage), oldest.parity);
            oldest.advance(plan_.stages);
          }
          if (const int ahead = row + (offset > 0 ? plan_.tile_rows : 0);
              fetched == plan_.stages && ahead < block_.count) {
            prefetch_tile(tile_at(ahead), min(kPrefetchBytes, rows_at(ahead) * plan_.layout.bytes));
          }
          if (!early) {
            await_barrier(shared_address(block_.control.empty + next.stage), next.parity ^ 1);
            fence_before_bulk_copies();
          }
          fetch_chunk(next.stage, tile_at(row), rows_at(row), offset);
          next.advance(plan_.stages);
        }
      }
    }
  }

  __device__ void fetch_chunk(int stage, const uint8_t* tile, int rows, int offset) const {
    const int row_bytes = plan_.layout.bytes;
    const bool whole_rows = plan_.chunks == 1;
    fetch_rows(shared_address(block_.control.full + stage),
               {shared_address(block_.shared + stage * plan_.stage_bytes), plan_.pitch, tile + offset, row_bytes,
                whole_rows ? 1 : rows, whole_rows ? rows * row_bytes : min(plan_.chunk_bytes, row_bytes - offset)},
               threadIdx.x);
  }

  const Block<R>& block_;
  const Job& job_;
  const StreamPlan& plan_;
};

}  // namespace rankbench::cuda::one_token
