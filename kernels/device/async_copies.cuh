// Copies from global to shared memory that do not pass through registers, and the barriers that they complete. Bulk
// copies exist from sm_90 on; before that, a warp's cp.async stands in for them.
#pragma once

#include "kernels/device/kernel_launch.cuh"

namespace rankbench::cuda {

#if __CUDA_ARCH__ >= 900
#define RB_BULK_COPIES 1
#else
#define RB_BULK_COPIES 0
#endif

/// What a barrier that `fetch_rows` completes must be made to count.
constexpr int kFetchArrivals = RB_BULK_COPIES ? 1 : kWarpLanes;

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

/// Unless `present`, no byte is read and zeros are written.
__device__ __forceinline__ void copy_16_bytes(uint32_t target, const void* source, bool present = true) {
  asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(target), "l"(source),
               "r"(present ? 16 : 0)
               : "memory");
}

/// By shared address, which saves the compiler from working one out again for every load in a loop.
__device__ __forceinline__ uint4 load_shared_quad(uint32_t address) {
  uint4 quad;
  asm volatile("ld.shared.v4.b32 {%0,%1,%2,%3}, [%4];"
               : "=r"(quad.x), "=r"(quad.y), "=r"(quad.z), "=r"(quad.w)
               : "r"(address));
  return quad;
}

__device__ __forceinline__ uint32_t load_shared_byte(uint32_t address) {
  uint32_t byte = 0;
  asm volatile("ld.shared.u8 %0, [%1];" : "=r"(byte) : "r"(address));
  return byte;
}

/// Four 8 x 8 matrices of 16-bit elements in shared memory, whose rows the lanes name in order.
template <bool Transposed>
__device__ __forceinline__ uint4 load_matrices(uint32_t row) {
  uint4 words;
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(row)
                 : "memory");
  }
  return words;
}

__device__ __forceinline__ void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `Pending` of this thread's groups are unfinished.
template <int Pending>
__device__ __forceinline__ void await_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

__device__ __forceinline__ void init_barrier(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ __forceinline__ void arrive_at_barrier(uint32_t barrier) {
  asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(barrier) : "memory");
}

#if RB_BULK_COPIES
/// Arrives, and leaves the phase open until bulk copies have brought that many bytes.
__device__ __forceinline__ void expect_bytes(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}
#endif

/// Whether the barrier's phase of that parity is complete. If `Patient`, the hardware may wait a while for it.
template <bool Patient = false>
__device__ __forceinline__ bool is_complete(uint32_t barrier, uint32_t parity) {
  uint32_t complete = 0;
  if constexpr (Patient && RB_BULK_COPIES) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(complete)
                 : "r"(barrier), "r"(parity)
                 : "memory");
  } else {
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(complete)
                 : "r"(barrier), "r"(parity)
                 : "memory");
  }
  return complete != 0;
}

__device__ __forceinline__ void await_barrier(uint32_t barrier, uint32_t parity) {
  while (!is_complete<true>(barrier, parity)) {
  }
}

/// Addresses, pitches and `bytes` are multiples of 16.
struct RowCopies {
  uint32_t target;
  int target_pitch;
  const uint8_t* source;
  int source_pitch;
  int rows;  // at most a warp's lanes
  int bytes;
};

/// All lanes of a warp call this together. The barrier's phase completes when the bytes have landed.
__device__ __forceinline__ void fetch_rows(uint32_t barrier, const RowCopies& copies, int lane) {
#if RB_BULK_COPIES
  if (lane >= copies.rows) return;
  const int row = copies.rows == 1 ? 0 : lane;
  if (row == 0) expect_bytes(barrier, copies.rows * copies.bytes);
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   copies.target + row * copies.target_pitch),
               "l"(copies.source + row * copies.source_pitch), "r"(copies.bytes), "r"(barrier)
               : "memory");
#else
  for (int row = 0; row < copies.rows; ++row) {
    for (int offset = lane * 16; offset < copies.bytes; offset += kWarpLanes * 16) {
      copy_16_bytes(copies.target + row * copies.target_pitch + offset,
                    copies.source + row * copies.source_pitch + offset);
    }
  }
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
#endif
}

}  // namespace rankbench::cuda
