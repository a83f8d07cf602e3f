// A cast that finds its own amax, and so must see every value before it writes the first. Limited by device memory.
// On Hopper a large FP8 tensor takes one kernel, whose blocks all stay resident and keep part of it between the passes:
//   tiles  16 KB each, 32 values a thread. First come those kept in shared memory, then those kept in registers
//   rest   read in both passes, by whichever block is free: forwards, then backwards, so that the last are still in L2
// Anything else takes two kernels. NVFP4 would gain nothing, since its second pass is limited by instructions.
#include <cooperative_groups.h>

#include "kernels/cast/cast.hpp"
#include "kernels/cast/row_units.cuh"
#include "kernels/device/async_copies.cuh"

namespace rankbench::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksAMultiprocessor = 2;
constexpr int kTileValues = 32 * kThreads;
constexpr int kTileBytes = 2 * kTileValues;
constexpr int kSlots = 7;  // tiles in a block's shared memory
constexpr int kRegisterTiles = 5;
constexpr int kKeptTiles = kSlots + kRegisterTiles;

/// Hands out the rest. A pass's counter is cleared during the other pass.
struct alignas(128) Counter {
  uint32_t drawn;
};

struct Plan {
  CurrentCast op;
  int64_t values;
  int tiles;
  int first_cached;   // from this tile on, L2 is asked to keep them
  Counter* counters;  // of the search, and of the cast
  uint32_t* sizes;    // the largest that each block saw
};

#if RB_BULK_COPIES

constexpr int kSearchSlots = 2;  // the others are filled first, since their tiles would push the rest out of L2

using TileShare = Octet[4];  // two runs of 16 values, half a tile apart

__device__ __forceinline__ uint64_t cache_policy(bool is_used_again) {
  uint64_t policy = 0;
  if (is_used_again) {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  }
  return policy;
}

/// The last tile overlaps the one before it, so that every tile is whole.
__device__ __forceinline__ int64_t tile_start(const Plan& plan, int tile) {
  return min(int64_t{tile} * kTileValues, plan.values - kTileValues);
}

__device__ __forceinline__ int kept_tile(int index) { return static_cast<int>(index * gridDim.x + blockIdx.x); }

__device__ __forceinline__ int place_in_tile(int octet) {
  return octet / 2 * (kTileValues / 2) + 16 * static_cast<int>(threadIdx.x) + octet % 2 * 8;
}

/// Not atomicAdd, which the compiler follows with a shuffle: the answer is to be awaited only a tile later.
__device__ __forceinline__ int draw(Counter& counter) { return static_cast<int>(atomicInc(&counter.drawn, ~0U)); }

/// The block's tiles in shared memory. All threads make the same calls, and the first one's `tile` counts.
class Slots {
 public:
  static constexpr int kNone = -1;

  struct Shared {
    uint64_t barriers[kSlots];
    int tiles[kSlots];
  };

  __device__ Slots(const Plan& plan, Shared& shared, const void* bytes)
      : plan_(plan), shared_(shared), bytes_(shared_address(bytes)) {
    if (threadIdx.x == 0) {
      for (int slot = 0; slot < kSlots; ++slot) init_barrier(barrier(slot), 1);
    }
    release();
  }

  /// Comes between reading a slot and filling it again.
  __device__ __forceinline__ static void release() {
    fence_before_bulk_copies();
    __syncthreads();
  }

  __device__ __forceinline__ void fill(int slot, int tile, bool is_used_again) {
    parities_ ^= 1U << slot;
    if (threadIdx.x != 0) return;
    shared_.tiles[slot] = tile;
    if (tile == kNone) return arrive_at_barrier(barrier(slot));
    expect_bytes(barrier(slot), kTileBytes);
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
            "r"(bytes_ + slot * kTileBytes),
        "l"(plan_.op.from + tile_start(plan_, tile)), "n"(kTileBytes), "r"(barrier(slot)),
        "l"(cache_policy(is_used_again))
        : "memory");
  }

  /// Waits for the slot's latest filling, and returns which tile that was.
  __device__ __forceinline__ int read(int slot, TileShare& share) const {
    await_barrier(barrier(slot), (parities_ >> slot) & 1U);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      share[i] = bits_as<Octet>(load_shared_quad(bytes_ + slot * kTileBytes + 2 * place_in_tile(i)));
    return shared_.tiles[slot];
  }

 private:
  __device__ __forceinline__ uint32_t barrier(int slot) const { return shared_address(shared_.barriers + slot); }

  const Plan& plan_;
  Shared& shared_;
  uint32_t bytes_;
  uint32_t parities_ = ~0U;  // a bit a slot
};

/// Leaves the block's own tiles in `slots` and `held`, and returns the largest size that the thread saw.
__device__ __forceinline__ uint32_t search(const Plan& plan, Slots& slots, TileShare (&held)[kRegisterTiles]) {
  const int blocks = static_cast<int>(gridDim.x);
#pragma unroll
  for (int i = 0; i < 4 * kRegisterTiles; ++i) {
    uint32_t* pairs = held[i / 4][i % 4].pairs;
    asm volatile("ld.global.L2::cache_hint.v4.b32 {%0,%1,%2,%3}, [%4], %5;"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "l"(plan.op.from + int64_t{kept_tile(kSlots + i / 4)} * kTileValues + place_in_tile(i % 4)),
                   "l"(cache_policy(false))
                 : "memory");
  }
  // Once the rest has run out, a slot takes the tile that it keeps.
  const auto fill = [&](int slot, int tile) {
    const bool is_rest = tile < plan.tiles;
    slots.fill(slot, is_rest ? tile : kept_tile(slot), is_rest && tile >= plan.first_cached);
  };
  for (int slot = kSlots - 1; slot >= 0; --slot)
    fill(slot, slot < kSearchSlots ? kept_tile(kKeptTiles + slot) : plan.tiles);
  int drawn = threadIdx.x == 0 ? draw(plan.counters[0]) : 0;

  uint32_t largest = 0;
#pragma unroll
  for (const TileShare& share : held) largest = max(largest, largest_size(share));
  for (uint32_t searching = (1U << kSlots) - 1; searching != 0;) {
#pragma unroll 1
    for (int slot = kSlots - 1; slot >= 0; --slot) {
      if ((searching >> slot & 1U) == 0) continue;
      TileShare share;
      const bool is_kept = slots.read(slot, share) < kKeptTiles * blocks;
      largest = max(largest, largest_size(share));
      if (is_kept) {
        searching ^= 1U << slot;
        continue;
      }
      Slots::release();
      fill(slot, (kKeptTiles + kSearchSlots) * blocks + drawn);
      if (threadIdx.x == 0) drawn = draw(plan.counters[0]);
    }
  }
  return largest;
}

__device__ __forceinline__ uint32_t grid_max(uint32_t value, uint32_t* of_blocks) {
  __shared__ uint32_t parts[kThreads / kWarpLanes];
  value = block_max(value, parts);
  if (threadIdx.x == 0) of_blocks[blockIdx.x] = value;
  cooperative_groups::this_grid().sync();
  for (unsigned block = threadIdx.x; block < gridDim.x; block += kThreads)
    value = max(value, __ldcg(of_blocks + block));
  return block_max(value, parts);
}

template <Element E>
__device__ __forceinline__ void write_tile(const Plan& plan, int tile, const TileShare& share, float by) {
#pragma unroll
  for (int i = 0; i < 4; i += 2) {
    asm volatile("st.global.L2::cache_hint.v4.b32 [%0], {%1,%2,%3,%4}, %5;" ::"l"(
                     static_cast<uint8_t*>(plan.op.to.codes) + tile_start(plan, tile) + place_in_tile(i)),
                 "r"(encode_fp8<E>(share[i], 0, by)), "r"(encode_fp8<E>(share[i], 4, by)),
                 "r"(encode_fp8<E>(share[i + 1], 0, by)), "r"(encode_fp8<E>(share[i + 1], 4, by)),
                 "l"(cache_policy(false))
                 : "memory");
  }
}

#endif

template <Element E>
__global__ void __launch_bounds__(kThreads, kBlocksAMultiprocessor) both_passes_kernel(const Plan plan) {
#if RB_BULK_COPIES
  extern __shared__ __align__(128) uint8_t slot_bytes[];
  __shared__ Slots::Shared shared;
  Slots slots(plan, shared, slot_bytes);
  begin_kernel();
  const bool leads = blockIdx.x == 0 && threadIdx.x == 0;
  if (leads) plan.counters[1].drawn = 0;
  TileShare held[kRegisterTiles];
  const float amax = __uint_as_float(grid_max(search(plan, slots, held), plan.sizes));

  int drawn = threadIdx.x == 0 ? draw(plan.counters[1]) : 0;
  const Scale scale = scale_of_tensor(E, Scaling::kTensor, amax);
  if (leads) {
    plan.counters[0].drawn = 0;
    *plan.op.amax = amax;
    *plan.op.to.tensor_scale = __uint_as_float(scale.stored);
  }
#pragma unroll 1
  for (int slot = 0;; slot = slot + 1 == kSlots ? 0 : slot + 1) {
    TileShare share;
    const int tile = slots.read(slot, share);
    if (tile == Slots::kNone) break;
    Slots::release();
    const int next = plan.tiles - 1 - drawn;
    slots.fill(slot, next >= kKeptTiles * static_cast<int>(gridDim.x) ? next : Slots::kNone, false);
    if (threadIdx.x == 0) drawn = draw(plan.counters[1]);
    write_tile<E>(plan, tile, share, scale.multiplier);
  }
  // Last, since writes with no reads between them are the faster.
#pragma unroll
  for (int i = 0; i < kRegisterTiles; ++i) write_tile<E>(plan, kept_tile(kSlots + i), held[i], scale.multiplier);
#endif
}

}  // namespace

Launch prepare(Gpu& gpu, const CurrentCast& op) {
  require_row_width(op.to.cols);
  const GpuLimits& limits = gpu.limits();
  const int blocks = kBlocksAMultiprocessor * limits.multiprocessors;
  const int64_t values = int64_t{op.to.rows} * op.to.cols;
  const auto kernel =
      op.to.recipe.element == Element::kE4m3 ? both_passes_kernel<Element::kE4m3> : both_passes_kernel<Element::kE5m2>;
  if (op.to.recipe.scaling != Scaling::kTensor || limits.compute_capability != 90 ||
      !gpu.is_built_for_hopper(reinterpret_cast<const void*>(kernel)) ||
      values < int64_t{blocks} * kKeptTiles * kTileValues) {
    return in_sequence(
        {prepare(gpu, FindAmax{op.from, values, op.amax}), prepare(gpu, Cast{op.from, op.to, {op.amax}})});
  }

  const std::shared_ptr<void> memory = gpu.allocate_filled(2 * sizeof(Counter) + blocks * sizeof(uint32_t), 0);
  auto* counters = static_cast<Counter*>(memory.get());
  const auto tiles = static_cast<int>(ceil_div<int64_t>(values, kTileValues));
  const int cached_tiles = limits.cache_bytes / kTileBytes * 4 / 7;  // each half of L2 also copies from the other
  const Plan plan{op, values, tiles, tiles - cached_tiles, counters, reinterpret_cast<uint32_t*>(counters + 2)};
  Grid grid{static_cast<unsigned>(blocks), kThreads, kSlots * kTileBytes};
  grid.is_cooperative = true;
  return [memory, launch = kernel_launch(gpu, kernel, grid, plan)] { launch(); };
}

}  // namespace rankbench::cuda
