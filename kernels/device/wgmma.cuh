// Hopper's own instructions: tiles that the TMA brings into a ring in shared memory, and `wgmma`, by which a warpgroup
// of four warps multiplies them. Kernels may use them only under RB_WGMMA.
#pragma once

#include "kernels/device/async_copies.cuh"
#include "kernels/device/tensor_map.hpp"

namespace rankbench::cuda {

constexpr int kWarpgroupThreads = 4 * kWarpLanes;
constexpr int kSwizzleAlignment = 8 * kSwizzledBytes;
constexpr int kMostClusterBlocks = 8;
constexpr int kMostRingStages = 16;

struct RingBarriers {
  uint64_t full[kMostRingStages];
  uint64_t empty[kMostRingStages];
};

#if RB_WGMMA

/// True in one lane of a whole warp. The compiler then knows that a copy has one issuer, and puts no loop around it.
__device__ __forceinline__ bool is_elected() {
  uint32_t elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

/// One thread's place in a ring of stages, which one thread fills and whole warps read.
class Ring {
 public:
  __device__ Ring(RingBarriers& barriers, uint32_t memory, int stages, int stage_bytes)
      : barriers_(shared_address(&barriers)), memory_(memory), stages_(stages), stage_bytes_(stage_bytes) {}

  /// By a whole warp, before the block meets.
  __device__ void init(int reading_warps) const {
    const int stage = threadIdx.x % kWarpLanes;
    if (stage >= stages_) return;
    init_barrier(full() + stage * sizeof(uint64_t), 1);
    init_barrier(empty() + stage * sizeof(uint64_t), reading_warps);
    fence_before_bulk_copies();
  }

  /// Waits for the stage to be free, and for copies of that many bytes from then on.
  __device__ void begin_filling(int bytes) const {
    await_barrier(empty(), parity_ ^ 1);
    expect_bytes(full(), bytes);
  }

  /// The tile whose first byte is at `byte` of `row` goes `offset` bytes into the stage.
  __device__ void copy(int offset, const CUtensorMap& map, int byte, int row, int plane = 0) const {
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2,%3,%4}], [%5];" ::
            "r"(address() + offset),
        "l"(&map), "r"(byte), "r"(row), "r"(plane), "r"(full())
        : "memory");
  }

  __device__ bool is_filled() const { return is_complete(full(), parity_); }

  __device__ uint32_t await_filled() const {
    await_barrier(full(), parity_);
    return address();
  }

  /// By each reading warp, once it has used the stage.
  __device__ void release() {
    __syncwarp();
    if (threadIdx.x % kWarpLanes == 0) arrive_at_barrier(empty());
    advance();
  }

  __device__ void advance() {
    if (++stage_ < stages_) return;
    stage_ = 0;
    parity_ ^= 1;
  }

 private:
  __device__ uint32_t address() const { return memory_ + stage_ * stage_bytes_; }
  __device__ uint32_t full() const { return barriers_ + stage_ * sizeof(uint64_t); }
  __device__ uint32_t empty() const { return full() + offsetof(RingBarriers, empty); }

  uint32_t barriers_;
  uint32_t memory_;
  int stages_;
  int stage_bytes_;
  int stage_ = 0;
  uint32_t parity_ = 0;
};

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// A block of three warpgroups starts with 168 registers a thread. The one that only fetches gives most of them up.
__device__ __forceinline__ void give_up_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }
__device__ __forceinline__ void take_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 232;"); }

/// Of the first two warpgroups of a larger block.
__device__ __forceinline__ void meet_warpgroups() {
  asm volatile("bar.sync 1, %0;" ::"n"(2 * kWarpgroupThreads) : "memory");
}

/// Of the cluster's threads that have not ended. What they wrote to shared memory can then be read by all.
__device__ __forceinline__ void meet_cluster() {
#if CUDART_VERSION >= 12080
  // A plain release would also wait for global memory.
  asm volatile("fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
#else
  asm volatile("barrier.cluster.arrive;" ::: "memory");
#endif
  asm volatile("barrier.cluster.wait;" ::: "memory");
}

/// What that block of the cluster has at this address.
template <class T>
__device__ __forceinline__ T read_from_block(int block, const T* own) {
  return *static_cast<const T*>(__cluster_map_shared_rank(own, block));
}

/// No block may end while another still reads its shared memory.
__device__ __forceinline__ void leave_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

/// Names a swizzled tile to `wgmma`. A transposed one continues sideways in another tile, `next_tile` bytes on.
struct SharedTile {
  uint64_t descriptor;

  __device__ explicit SharedTile(uint32_t address, uint32_t next_tile = 16) {
    constexpr uint64_t kEightRows = uint64_t{kSwizzleAlignment / 16} << 32;
    constexpr uint64_t kSwizzled = uint64_t{1} << 62;
    // Through a shuffle, so that the compiler works out the offsets in the uniform registers that `wgmma` reads.
    descriptor = kSwizzled | kEightRows | __shfl_sync(kAllLanes, address % (1 << 18) / 16 | next_tile / 16 << 16, 0);
  }

  __device__ uint64_t at(int bytes) const { return descriptor + bytes / 16; }
};

/// The compiler does not know that a `wgmma` goes on using its registers. This keeps their other uses on its side.
template <int Count>
__device__ __forceinline__ void pin(float (&sums)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int Count>
__device__ __forceinline__ void pin(uint4 (&quads)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i)
    asm volatile("" : "+r"(quads[i].x), "+r"(quads[i].y), "+r"(quads[i].z), "+r"(quads[i].w)::"memory");
}

template <class... Registers>
__device__ __forceinline__ void begin_wgmmas(Registers&... registers) {
  (pin(registers), ...);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void end_wgmmas() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most `Pending` groups are unfinished; `sums` are those that are then done.
template <int Pending, class... Sums>
__device__ __forceinline__ void await_wgmmas(Sums&... sums) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
  (pin(sums), ...);
}

/// sums (64 x N) = a * b, plus the old sums if `adds`, over 32 bytes of each row. A warp has 16 rows of the sums, and
/// of an `a` in registers, in `mma`'s fragments: four sums for each 8 columns.
template <int N>
struct Wgmma;

#define RB_SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define RB_SUMS_8(i) RB_SUMS_4(i), RB_SUMS_4(i + 4)
#define RB_SUMS_16(i) RB_SUMS_8(i), RB_SUMS_8(i + 8)
#define RB_SUMS_32(i) RB_SUMS_16(i), RB_SUMS_16(i + 16)
#define RB_SUMS_64(i) RB_SUMS_32(i), RB_SUMS_32(i + 32)
#define RB_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define RB_NAMES_32 RB_NAMES_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define RB_NAMES_48 RB_NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define RB_NAMES_64 RB_NAMES_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

#define RB_WGMMA_START(n, count, kind, adds)                                                                      \
  "{ .reg .pred p; setp.ne.b32 p, %" #adds ", 0; wgmma.mma_async.sync.aligned.m64n" #n kind " {" RB_NAMES_##count \
      "},"                                                                                                        \
      " "

// The inputs are numbered on from the `count` sums.
#define RB_DEFINE_WGMMA(n, count, i1, i2, i3, i4, i5, i6)                                                              \
  template <>                                                                                                          \
  struct Wgmma<n> {                                                                                                    \
    __device__ static void bf16(float* sums, uint64_t a, uint64_t b, bool adds) {                                      \
      asm volatile(RB_WGMMA_START(n, count, "k16.f32.bf16.bf16", count) "%" #i1 ", %" #i2 ", p, 1, 1, 0, 0; }"         \
                   : RB_SUMS_##count(0)                                                                                \
                   : "r"(int{adds}), "l"(a), "l"(b));                                                                  \
    }                                                                                                                  \
    __device__ static void e4m3(float* sums, uint64_t a, uint64_t b, bool adds) {                                      \
      asm volatile(RB_WGMMA_START(n, count, "k32.f32.e4m3.e4m3", count) "%" #i1 ", %" #i2 ", p, 1, 1; }"               \
                   : RB_SUMS_##count(0)                                                                                \
                   : "r"(int{adds}), "l"(a), "l"(b));                                                                  \
    }                                                                                                                  \
    template <int TransposesB = 0>                                                                                     \
    __device__ static void bf16(float* sums, const uint4& a, uint64_t b, bool adds) {                                  \
      asm volatile(RB_WGMMA_START(n, count, "k16.f32.bf16.bf16", count) "{%" #i1 ",%" #i2 ",%" #i3 ",%" #i4 "}, %" #i5 \
                                                                        ", p, 1, 1, %" #i6 "; }"                       \
                   : RB_SUMS_##count(0)                                                                                \
                   : "r"(int{adds}), "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(b), "n"(TransposesB));                \
    }                                                                                                                  \
  }

RB_DEFINE_WGMMA(32, 16, 17, 18, 19, 20, 21, 22);
RB_DEFINE_WGMMA(64, 32, 33, 34, 35, 36, 37, 38);
RB_DEFINE_WGMMA(128, 64, 65, 66, 67, 68, 69, 70);

#endif

}  // namespace rankbench::cuda
