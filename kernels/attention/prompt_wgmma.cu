// Prompt attention by Hopper's `wgmma`, in the schedule of FlashAttention-3 (Shah et al., 2024). Limited by the tensor
// cores, and with heads of 64 by the softmax's exponentials.
//
// A block takes 128 positions of a query head, and goes back from their own keys a tile of 128 at a time. One thread
// fetches the tiles. Each of two warpgroups keeps 64 queries in registers, and works on one tile's softmax while the
// tensor cores add the values of the tile before.
#include "kernels/attention/prompt.cuh"
#include "kernels/device/wgmma.cuh"

namespace rankbench::cuda {
namespace {

constexpr int kThreads = 3 * kWarpgroupThreads;
constexpr int kTile = kLargestKeyTile;
constexpr int kStages = 3;
constexpr int kBoxBytes = kTile * kSwizzledBytes;  // 64 columns of a tile

template <int Dim>
constexpr int kTileBytes = Dim / 64 * kBoxBytes;

#if RB_WGMMA

constexpr int kWarps = 8;  // that multiply

template <int Dim>
class Warpgroup {
 public:
  using Queries = WarpQueries<Dim, kTile>;

  __device__ Warpgroup(const Attention& op, Ring keys, Ring values, int origin, int first_index)
      : op_(op),
        keys_(keys),
        values_(values),
        index_(first_index + threadIdx.x / kWarpLanes * 16 + threadIdx.x % kWarpLanes / 4),
        position_(origin + index_),
        warp_(op, blockIdx.y, blockIdx.x, origin, index_) {}

  /// The first tile starts at position `start`, and the last holds position `first`.
  __device__ void run(int start, int first) {
    const int seen_by_all = op_.first_visible(start + kTile - 1);
    score();
    await_wgmmas<0>(scores_);
    keys_.release();
    Queries::mask(op_, scores_, start, position_);
    warp_.weigh(op_, scores_);
    Queries::round(scores_, weights_);
#pragma unroll 1
    for (start -= kTile; start >= seen_by_all; start -= kTile) step<false>(start);
#pragma unroll 1
    for (; start + kTile > first; start -= kTile) step<true>(start);
    add_values();
    await_wgmmas<0>(warp_.sums);
    warp_.store(op_, blockIdx.y, blockIdx.x, index_);
  }

 private:
  __device__ void score() {
    const SharedTile tile(keys_.await_filled());
    begin_wgmmas(scores_, warp_.queries);
#pragma unroll
    for (int i = 0; i < Dim / 16; ++i)
      Wgmma<kTile>::bf16(scores_, warp_.queries[i], tile.at(i / 4 * kBoxBytes + i % 4 * 32), i > 0);
    end_wgmmas();
  }

  __device__ void add_values() {
    const SharedTile tile(values_.await_filled(), kBoxBytes);
    begin_wgmmas(warp_.sums, weights_);
#pragma unroll
    for (int i = 0; i < kTile / 16; ++i)
      Wgmma<Dim>::template bf16<1>(warp_.sums, weights_[i], tile.at(i * 16 * kSwizzledBytes), true);
    end_wgmmas();
  }

  template <bool Masks>
  __device__ void step(int start) {
    score();
    add_values();
    await_wgmmas<1>(scores_);
    keys_.release();
    if constexpr (Masks) Queries::mask(op_, scores_, start, position_);
    const float2 decay = warp_.weigh(op_, scores_);
    pin(scores_);
    await_wgmmas<0>(warp_.sums);
    values_.release();
    warp_.decay(decay);
    Queries::round(scores_, weights_);
  }

  const Attention& op_;
  Ring keys_;
  Ring values_;
  int index_;
  int position_;
  Queries warp_;
  typename Queries::Scores scores_;
  typename Queries::Weights weights_;
};

template <int Dim>
__device__ void fetch(Ring& ring, const CUtensorMap& map, int row, int plane) {
  ring.begin_filling(kTileBytes<Dim>);
#pragma unroll
  for (int box = 0; box < Dim / 64; ++box) ring.copy(box * kBoxBytes, map, box * kSwizzledBytes, row, plane);
  ring.advance();
}

#endif

template <int Dim>
__global__ void __launch_bounds__(kThreads, 1)
    attend_kernel(const __grid_constant__ CUtensorMap map, const __grid_constant__ Attention op, int history) {
#if RB_WGMMA
  extern __shared__ uint8_t shared[];
  __shared__ RingBarriers barriers[2];
  const uint32_t memory = round_up<uint32_t>(shared_address(shared), kSwizzleAlignment);
  Ring keys(barriers[0], memory, kStages, kTileBytes<Dim>);
  Ring values(barriers[1], memory + kStages * kTileBytes<Dim>, kStages, kTileBytes<Dim>);
  if (threadIdx.x < kWarpLanes) {
    prefetch_map(map);
    keys.init(kWarps);
    values.init(kWarps);
  }
  const int origin = op.cursors[blockIdx.y].position;
  __syncthreads();
  begin_kernel();
  const int first_index = (gridDim.z - 1 - blockIdx.z) * kTile;  // the longest blocks go first
  const int first = op.first_visible(origin + first_index);
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpLanes, 0);
  if (warp >= kWarps) {
    give_up_registers();
    if (warp != kWarps || !is_elected()) return;
    const int kv_head = blockIdx.x / (op.heads / op.kv_heads);
    for (int index = first_index; origin + index + kTile > first; index -= kTile) {
      fetch<Dim>(keys, map, history + index, StagedKv::plane(op, false, blockIdx.y, kv_head));
      fetch<Dim>(values, map, history + index, StagedKv::plane(op, true, blockIdx.y, kv_head));
    }
  } else {
    take_registers();
    Warpgroup<Dim>(op, keys, values, origin, first_index).run(origin + first_index, first);
  }
#endif
}

template <int Dim>
Launch prepare_size(Gpu& gpu, const Attention& op, const StagedKv& staged) {
  const CUtensorMap map =
      tensor_map({staged.codes, Dim * sizeof(Bf16Bits), staged.rows, 2 * op.pass.sequences * op.kv_heads}, kTile);
  const Grid grid{dim3(op.heads, op.pass.sequences, ceil_div(op.pass.positions, kTile)), kThreads,
                  2 * kStages * kTileBytes<Dim> + kSwizzleAlignment};
  return kernel_launch(gpu, attend_kernel<Dim>, grid, map, op, staged.history);
}

}  // namespace

Launch prepare_wgmma_attention(Gpu& gpu, const Attention& op, const StagedKv& staged) {
  return op.head_dim == 64 ? prepare_size<64>(gpu, op, staged) : prepare_size<128>(gpu, op, staged);
}

}  // namespace rankbench::cuda
