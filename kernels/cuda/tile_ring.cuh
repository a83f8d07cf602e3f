// A warp's private ring of shared-memory stages, filled from global memory without passing through registers: by bulk
// copies from sm_90 on, and by cp.async before that. Each stage has a barrier that completes when its bytes are there.
#pragma once

#include "kernels/cuda/kernel_launch.cuh"

namespace rankbench::cuda {

#if __CUDA_ARCH__ >= 900
#define RB_BULK_COPIES 1
#else
#define RB_BULK_COPIES 0
#endif

__device__ __forceinline__ uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Orders this thread's plain shared-memory reads and writes before bulk copies to the same bytes. A barrier alone does
/// not: it lets a thread go on while its loads are still queued.
__device__ __forceinline__ void fence_before_bulk_copies() {
#if RB_BULK_COPIES
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

/// Asks for bytes that no stage has room for yet to be brought as far as L2. A hint, which older GPUs go without.
__device__ __forceinline__ void prefetch_tile(const uint8_t* source, int bytes) {
#if RB_BULK_COPIES
  if (threadIdx.x == 0) asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(source), "r"(bytes) : "memory");
#endif
}

/// All lanes of the warp call every function together.
class TileRing {
 public:
  __device__ TileRing(uint8_t* first_stage, int stage_bytes, uint64_t* barriers, int stages, int lane)
      : first_stage_(first_stage), stage_bytes_(stage_bytes), barriers_(shared_address(barriers)), lane_(lane) {
    if (lane < stages) {
      constexpr int kArrivals = RB_BULK_COPIES ? 1 : kWarpLanes;
      asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier(lane)), "n"(kArrivals) : "memory");
      fence_before_bulk_copies();
    }
    __syncwarp();
  }

  /// No lane may still be reading the stage. `source` and `bytes` are multiples of 16.
  __device__ void fetch(int stage, const uint8_t* source, int bytes) const {
    const uint32_t target = shared_address(first_stage_ + stage * stage_bytes_);
#if RB_BULK_COPIES
    if (lane_ != 0) return;
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;\n"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(target),
        "l"(source), "r"(bytes), "r"(barrier(stage))
        : "memory");
#else
    for (int offset = lane_ * 16; offset < bytes; offset += kWarpLanes * 16) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target + offset), "l"(source + offset) : "memory");
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier(stage)) : "memory");
#endif
  }

  /// Returns the stage's bytes once its fetch has landed.
  __device__ const uint8_t* await(int stage) {
    const uint32_t parity = (parities_ >> stage) & 1U;
    parities_ ^= 1U << stage;
    uint32_t landed = 0;
    while (landed == 0) {
      asm volatile(
          "{ .reg .pred p;\n"
#if RB_BULK_COPIES
          "mbarrier.try_wait.parity.shared.b64 p, [%1], %2;\n"
#else
          "mbarrier.test_wait.parity.shared.b64 p, [%1], %2;\n"
#endif
          "selp.u32 %0, 1, 0, p; }"
          : "=r"(landed)
          : "r"(barrier(stage)), "r"(parity)
          : "memory");
    }
    return first_stage_ + stage * stage_bytes_;
  }

 private:
  __device__ uint32_t barrier(int stage) const { return barriers_ + 8 * stage; }

  uint8_t* first_stage_;
  int stage_bytes_;
  uint32_t barriers_;
  int lane_;
  uint32_t parities_ = 0;  // bit s: the phase that stage s is in
};

}  // namespace rankbench::cuda
