// Prompt attention by `mma`, for any GPU and head size. Limited by the tensor cores and the softmax's arithmetic.
//
// A block takes 64 positions of a query head, and a warp 16 of them. Keys and values pass through shared memory a tile
// at a time, the next arriving while this one is used. The sums of a head of 512 would not fit in registers, so four
// blocks share its columns, and each works out the scores again.
#include "kernels/attention/prompt.cuh"

namespace rankbench::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kBlockPositions = 64;

template <int Dim>
struct Tile {
  static constexpr int kPositions = Dim <= 128 ? 64 : 32;
  static constexpr int kColumns = Dim <= 256 ? Dim : 128;  // of the values
  using Queries = WarpQueries<Dim, kPositions, kColumns>;

  uint4 keys[kPositions][Dim / 8 + 1];  // padded, for the banks
  uint4 values[kPositions][kColumns / 8 + 1];

  /// Rows from `end` on are zero.
  template <int Pitch>
  __device__ static void fetch_rows(uint4 (&rows)[kPositions][Pitch], const Bf16Bits* staged, int start, int end) {
    constexpr int kQuads = Pitch - 1;
#pragma unroll
    for (int i = 0; i < kPositions * kQuads / kThreads; ++i) {
      const int row = (i * kThreads + threadIdx.x) / kQuads;
      const int quad = (i * kThreads + threadIdx.x) % kQuads;
      const bool present = start + row < end;
      copy_16_bytes(shared_address(&rows[row][quad]), staged + (present ? (start + row) * Dim + quad * 8 : 0), present);
    }
  }

  __device__ void fetch(const Bf16Bits* staged_keys, const Bf16Bits* staged_values, int start, int end) {
    fetch_rows(keys, staged_keys, start, end);
    fetch_rows(values, staged_values, start, end);
    end_copy_group();
  }

  __device__ void score(const Queries& warp, typename Queries::Scores& scores, int lane) const {
#pragma unroll
    for (int run = 0; run < Dim / 32; ++run) {
#pragma unroll
      for (int block = 0; block < kPositions / 8; ++block) {
        const uint4 words = load_matrices<false>(shared_address(&keys[block * 8 + lane % 8][run * 4 + lane / 8]));
        mma_bf16(scores + 4 * block, warp.queries[2 * run], words.x, words.y);
        mma_bf16(scores + 4 * block, warp.queries[2 * run + 1], words.z, words.w);
      }
    }
  }

  __device__ void add_values(Queries& warp, const typename Queries::Weights& weights, int lane) const {
#pragma unroll
    for (int block = 0; block < kPositions / 16; ++block) {
#pragma unroll
      for (int quad = 0; quad < kColumns / 8; quad += 2) {
        const uint4 words = load_matrices<true>(shared_address(&values[block * 16 + lane % 16][quad + lane / 16]));
        mma_bf16(warp.sums + 4 * quad, weights[block], words.x, words.y);
        mma_bf16(warp.sums + 4 * quad + 4, weights[block], words.z, words.w);
      }
    }
  }
};

template <int Dim>
__global__ void __launch_bounds__(kThreads, 2) attend_kernel(const __grid_constant__ Attention op, StagedKv staged) {
  using Queries = typename Tile<Dim>::Queries;
  constexpr int kTilePositions = Tile<Dim>::kPositions;
  constexpr int kSlices = Dim / Tile<Dim>::kColumns;
  extern __shared__ __align__(128) uint8_t shared[];
  auto* tiles = reinterpret_cast<Tile<Dim>*>(shared);
  begin_kernel();
  const int lane = threadIdx.x % kWarpLanes;
  const int head = blockIdx.x / kSlices;
  const int first_column = blockIdx.x % kSlices * Tile<Dim>::kColumns;
  const int sequence = blockIdx.y;
  const int first_index = (gridDim.z - 1 - blockIdx.z) * kBlockPositions;  // the longest blocks go first
  const int index = first_index + threadIdx.x / kWarpLanes * 16 + lane / 4;
  const int origin = op.cursors[sequence].position;
  const Bf16Bits* keys = staged.first_new(op, false, sequence, head / (op.heads / op.kv_heads));
  const Bf16Bits* values = staged.first_new(op, true, sequence, head / (op.heads / op.kv_heads)) + first_column;
  // These count from the pass's first position.
  const int end = min(first_index + kBlockPositions, op.pass.positions);
  int start = op.first_visible(origin + first_index) - origin;
  tiles[0].fetch(keys, values, start, end);

  Queries warp(op, sequence, head, origin, index);
#pragma unroll 1
  for (int turn = 0; start < end; start += kTilePositions, turn ^= 1) {
    await_copy_groups<0>();
    __syncthreads();
    if (start + kTilePositions < end) tiles[turn ^ 1].fetch(keys, values, start + kTilePositions, end);
    typename Queries::Scores scores = {};
    tiles[turn].score(warp, scores, lane);
    if (start + kTilePositions > first_index || origin + start < op.first_visible(origin + end - 1))
      Queries::mask(op, scores, origin + start, origin + index);
    warp.decay(warp.weigh(op, scores));
    typename Queries::Weights weights;
    Queries::round(scores, weights);
    tiles[turn].add_values(warp, weights, lane);
  }
  warp.store(op, sequence, head, index, first_column);
}

}  // namespace

Launch prepare_mma_attention(Gpu& gpu, const Attention& op, const StagedKv& staged) {
  return visit_head_size(op.head_dim, [&](auto size) {
    const Grid grid{dim3(op.heads * size.value / Tile<size.value>::kColumns, op.pass.sequences,
                         ceil_div(op.pass.positions, kBlockPositions)),
                    kThreads, 2 * sizeof(Tile<size.value>)};
    return kernel_launch(gpu, attend_kernel<size.value>, grid, op, staged);
  });
}

}  // namespace rankbench::cuda
