// A model's matrices times tiles of up to 64 tokens, on a GPU without `wgmma`. Each weight is read once a tile. Limited
// by device memory; at 64 tokens in FP8 or MXFP4, by the tensor cores' `mma` as well.
//
// A block takes 128 rows, one tile of tokens and one split of the columns, a step (row_layout.hpp) at a time through a
// ring of stages. A warp takes 32 rows and all the tokens. A dense matrix's ring fills while earlier kernels still run.
#include <algorithm>

#include "kernels/device/async_copies.cuh"
#include "kernels/linear/piece_math.cuh"
#include "kernels/linear/token_kernels.hpp"

namespace rankbench::cuda {
namespace {

constexpr int kThreads = kTileRows;
constexpr int kMmaTokens = 8;
constexpr int kRowsAtOnce = kThreads / kStepPieces;  // in one copy by the whole block

struct Job {
  Multiplication work;
  RowLayout layout;
  int rows;  // of one expert
  int steps_each;
};

/// Odd rows swap the halves of their step, or neighbouring rows would be read from the same banks.
__device__ int swizzled(int row, int piece) { return row * kStepPieces + (piece ^ (row % 2 * 4)); }

template <class Recipe, int Groups>
struct Stage {
  static constexpr int kTokens = Groups * kMmaTokens;

  uint4 codes[kTileRows * kStepPieces];
  uint4 inputs[kTokens * kStepPieces * Recipe::kParts];
  uint2 scales[Recipe::kScaled ? kTileRows : 2];

  /// Shuffled within each 128 bytes, to the same end.
  __device__ static unsigned input_place(unsigned token, unsigned quad) {
    const unsigned shuffle =
        Recipe::kParts == 1 ? token % 2 * 4 : token % 2 + (Recipe::kParts == 4 ? quad / 8 % 2 * 2 : 0);
    return token * kStepPieces * Recipe::kParts + (quad ^ shuffle);
  }

  /// Rows past the end are left stale, and are not stored.
  __device__ void fetch_weights(const RowLayout& layout, const uint8_t* first_row, int rows, int step) {
    const int piece = threadIdx.x % kStepPieces;
    const bool present = step * kStepPieces + piece < layout.pieces;
    const uint8_t* source = first_row + (present ? layout.codes_at(step * kStepPieces + piece) : 0);
#pragma unroll
    for (int i = 0; i < kTileRows / kRowsAtOnce; ++i) {
      const int row = i * kRowsAtOnce + threadIdx.x / kStepPieces;
      if (row < rows) copy_16_bytes(shared_address(codes + swizzled(row, piece)), source + row * layout.bytes, present);
    }
    if (Recipe::kScaled && threadIdx.x < rows) {
      asm volatile("cp.async.ca.shared.global [%0], [%1], 8;" ::"r"(shared_address(scales + threadIdx.x)),
                   "l"(first_row + threadIdx.x * layout.bytes + layout.scale_at(step * kStepPieces))
                   : "memory");
    }
  }

  __device__ void fetch_inputs(const uint4* first_token, int row_quads, int tokens, int step) {
    constexpr int kStepQuads = kStepPieces * Recipe::kParts;
    const int quad = threadIdx.x % kStepQuads;
    const bool present = step * kStepQuads + quad < row_quads;
    const uint4* source = first_token + (present ? step * kStepQuads + quad : 0);
#pragma unroll
    for (int i = 0; i < ceil_div(kTokens * kStepQuads, kThreads); ++i) {
      const int token = (i * kThreads + threadIdx.x) / kStepQuads;
      if (token >= tokens) break;
      copy_16_bytes(shared_address(inputs + input_place(token, quad)), source + token * row_quads, present);
    }
  }

  /// This thread's rows are `first_row` and every eighth after it.
  __device__ void multiply(int first_row, float (&sums)[2][Groups][4]) const {
    const int lane = threadIdx.x % kWarpLanes;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int piece = half * 4 + lane % 4;
      uint4 loaded[4];
      uint32_t scale[4] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        loaded[i] = codes[swizzled(first_row + 8 * i, piece)];
        if constexpr (Recipe::kScaled) scale[i] = reinterpret_cast<const uint8_t*>(scales + first_row + 8 * i)[piece];
      }
#pragma unroll
      for (int part = 0; part < Recipe::kParts; ++part) {
        uint4 weights[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) weights[i] = Recipe::decode(loaded[i], scale[i], part);
#pragma unroll
        for (int group = 0; group < Groups; ++group) {
          const uint4 values = inputs[input_place(group * kMmaTokens + lane / 4, piece * Recipe::kParts + part)];
          Recipe::multiply(sums[0][group], weights[0], weights[1], values);
          Recipe::multiply(sums[1][group], weights[2], weights[3], values);
        }
      }
    }
  }
};

/// As many as let two blocks and no more share a multiprocessor of an H100, and fit one block on any GPU.
template <class Recipe, int Groups>
constexpr int kStages = std::clamp<int>(99 * 1024 / sizeof(Stage<Recipe, Groups>), 2, 5);

template <class Recipe, int Groups>
__global__ void __launch_bounds__(kThreads, 2) tiles_kernel(const __grid_constant__ Job job) {
  constexpr int kRing = kStages<Recipe, Groups>;
  extern __shared__ __align__(128) uint8_t shared[];
  auto* ring = reinterpret_cast<Stage<Recipe, Groups>*>(shared);
  const Grouping& grouping = job.work.grouping;
  const int tile_tokens = Groups * kMmaTokens;
  const int first_token = blockIdx.y * tile_tokens;
  let_next_kernel_start();
  if (grouping.tiles != nullptr) wait_for_earlier_kernels();
  const TokenTile tile = grouping.tiles != nullptr
                             ? grouping.tiles[blockIdx.y]
                             : TokenTile{0, first_token, min(tile_tokens, grouping.tokens - first_token)};
  if (tile.count == 0) return;

  const int first_row = blockIdx.x * kTileRows;
  const int rows = min(kTileRows, job.rows - first_row);
  const int first_step = blockIdx.z * job.steps_each;
  const int steps = min(job.steps_each, ceil_div(job.layout.pieces, kStepPieces) - first_step);
  // Blocks start at different steps, or all would read the same memory channels at once.
  const int turn = 2 * blockIdx.x % steps;
  const auto at = [&](int i) { return first_step + (i + turn < steps ? i + turn : i + turn - steps); };
  const int row_quads = job.layout.pieces * Recipe::kParts;
  const uint8_t* weights = static_cast<const uint8_t*>(job.work.weights.data) +
                           (int64_t{tile.expert} * job.rows + first_row) * job.layout.bytes;
  const uint4* inputs = static_cast<const uint4*>(job.work.inputs.values) + int64_t{tile.first_place} * row_quads;
#pragma unroll 1
  for (int i = 0; i < min(steps, kRing - 1); ++i) ring[i].fetch_weights(job.layout, weights, rows, at(i));
  wait_for_earlier_kernels();
#pragma unroll 1
  for (int i = 0; i < kRing - 1; ++i) {
    if (i < steps) ring[i].fetch_inputs(inputs, row_quads, tile.count, at(i));
    end_copy_group();
  }

  const int own_row = threadIdx.x / kWarpLanes * kWarpLanes + threadIdx.x % kWarpLanes / 4;
  float sums[2][Groups][4] = {};
#pragma unroll 1
  for (int i = 0; i < steps; ++i) {
    await_copy_groups<kRing - 2>();
    __syncthreads();
    if (const int ahead = i + kRing - 1; ahead < steps) {
      ring[ahead % kRing].fetch_inputs(inputs, row_quads, tile.count, at(ahead));
      ring[ahead % kRing].fetch_weights(job.layout, weights, rows, at(ahead));
    }
    end_copy_group();
    ring[i % kRing].multiply(own_row, sums);
  }

  const int pitch = job.work.products.pitch;
  float* products = static_cast<float*>(job.work.products.values) +
                    (int64_t{blockIdx.z} * grouping.assignments() + tile.first_place) * pitch + first_row;
#pragma unroll
  for (int i = 0; i < 2 * Groups * 4; ++i) {
    const int row = own_row + i / (4 * Groups) * 16 + i % 4 / 2 * 8;
    const int token = i / 4 % Groups * kMmaTokens + threadIdx.x % 4 * 2 + i % 2;
    if (row < rows && token < tile.count)
      products[token * pitch + row] = sums[i / (4 * Groups)][i / 4 % Groups][i % 4] * Recipe::kSumScale;
  }
}

template <class Recipe, int Groups = 1>
Launch prepare_job(Gpu& gpu, const Job& job) {
  const Grouping& grouping = job.work.grouping;
  if constexpr (Groups * kMmaTokens < kMostMmaTokens) {
    if (Groups * kMmaTokens < grouping.tile_tokens) return prepare_job<Recipe, 2 * Groups>(gpu, job);
  }
  if (job.work.inputs.in_fp8) require_fp8_activations();
  const Grid grid{dim3(ceil_div(job.rows, kTileRows), grouping.most_tiles, job.work.products.splits), kThreads,
                  kStages<Recipe, Groups> * sizeof(Stage<Recipe, Groups>)};
  return kernel_launch(gpu, tiles_kernel<Recipe, Groups>, grid, job);
}

}  // namespace

Launch prepare_mma_tiles(Gpu& gpu, const Multiplication& work) {
  const RowLayout layout = RowLayout::of(work.weights.format, work.weights.cols);
  const Job job{work, layout, work.rows(), ceil_div(ceil_div(layout.pieces, kStepPieces), work.products.splits)};
  if (work.inputs.in_fp8) return prepare_job<Fp8InputsRecipe>(gpu, job);
  return visit_recipe<Fp8Recipe>(work.weights.format,
                                 [&](auto recipe) { return prepare_job<decltype(recipe)>(gpu, job); });
}

}  // namespace rankbench::cuda
