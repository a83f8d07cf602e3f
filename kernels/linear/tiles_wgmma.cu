// A model's matrices times tiles of up to 256 tokens on Hopper, dense or grouped by expert. Limited by device memory up
// to about 128 tokens an expert, and beyond that by L2 and the tensor cores.
//
// An *item* is 128 rows times one tile of tokens. Blocks stay, and take the items in turn. One thread fetches weights
// and another inputs, each into a ring, so a dense matrix's ring fills while earlier kernels still run. Two warpgroups
// multiply 64 rows each (wgmma_step.cuh), and end them (wgmma_ending.cuh). Where items are too few to fill the GPU, a
// cluster of blocks splits each one's columns.
#include <algorithm>

#include "kernels/device/fetching_flag.cuh"
#include "kernels/linear/wgmma_ending.cuh"

namespace rankbench::cuda {
namespace {

constexpr int kWarps = kMultiplyingWarps;
constexpr int kMostWeightStages = 16;
// Of weights, for each block. More in flight only delays the inputs, which queue behind them.
constexpr int kBytesInFlightAlone = 56 * 1024;
constexpr int kBytesInFlightPaired = 32 * 1024;
constexpr int kBytesInFlightPairedExperts = 36 * 1024;
// From here on, a matrix takes long enough to be worth half of each SM while the small kernels before it run.
constexpr int64_t kLeastBytesToStartEarly = 16 << 20;

struct Job {
  CUtensorMap codes;
  CUtensorMap scales;
  CUtensorMap inputs;
  Multiplication work;
  RowLayout layout;
  int rows;  // of one expert
  int steps;
  uint32_t* fetching;
  int tile_rows;
  int row_tiles;
  int splits;
  int weight_stage_bytes;
  int weight_stages;
  int input_stages;
  int stages_in_flight;
  int first_stages_in_flight;  // until the ring has filled once
  int split_bits;
  bool starts_next_early;
};

template <class Recipe, int Tokens>
struct Shape : WgmmaStep<Recipe, Tokens> {
  using Step = WgmmaStep<Recipe, Tokens>;
  // Two blocks share an SM if each has three steps' room in half an H100's shared memory, and the registers.
  static constexpr int kBlocksAtOnce = Step::kBytes <= 34 * 1024 && Tokens <= 64 ? 2 : 1;
  static constexpr bool kMovesRegisters = Tokens == 256;
  static constexpr int kThreads = (kWarps + (kMovesRegisters ? 4 : 2)) * kWarpLanes;
  // With that few registers, all the sums must leave them at once. Where there is no room for that beside the rings, a
  // block takes only one item.
  static constexpr bool kStays = kBlocksAtOnce == 1 || Tokens <= 16;
  static constexpr int kEndedTokens = std::min(Tokens, 32);  // at a time, but in a block's last item
  static constexpr int kEndingBytes = kStays ? kEndedTokens * kSumPitch * sizeof(float) : 0;
};

#if RB_WGMMA

__device__ int split_of(const Job& job) { return blockIdx.x & (job.splits - 1); }

/// Items that share weights, or an expert's tokens, are neighbours, and so run at the same time.
__device__ TokenTile tile_of(const Job& job, unsigned item) {
  const Grouping& grouping = job.work.grouping;
  if (item >= job.row_tiles * grouping.most_tiles) return {};
  if (grouping.is_routed())
    return bits_as<TokenTile>(__ldcg(reinterpret_cast<const int4*>(grouping.tiles + item / job.row_tiles)));
  const int first = item % grouping.most_tiles * grouping.tile_tokens;
  return {0, first, min(grouping.tile_tokens, grouping.tokens - first)};
}

/// This block's part of one item.
struct Item {
  TokenTile tile;
  int first_row;
  int first_step;
  int steps;
  int turn;

  __device__ Item(const Job& job, unsigned index, TokenTile its_tile) : tile(its_tile) {
    const Grouping& grouping = job.work.grouping;
    const unsigned row_tile = grouping.is_routed() ? index % job.row_tiles : index / grouping.most_tiles;
    first_row = row_tile * job.tile_rows;
    first_step = split_of(job) * job.steps >> job.split_bits;
    steps = ((split_of(job) + 1) * job.steps >> job.split_bits) - first_step;
    turn = 2 * row_tile % steps;
  }

  /// Blocks start at different steps, or all would read the same memory channels at once.
  __device__ int step(int i) const { return first_step + (i + turn < steps ? i + turn : i + turn - steps); }
};

/// The next item's tile is on its way while `use` has this one. `begin` comes before the first, as late as it can.
template <class S, class Begin, class Use>
__device__ __forceinline__ void for_each_item(const Job& job, const Begin& begin, const Use& use) {
  // The routing was complete before the gate and up matrices let any later kernel start.
  if (job.work.grouping.is_routed() && job.work.ending.activations != nullptr) wait_for_earlier_kernels();
  unsigned index = blockIdx.x >> job.split_bits;
  Item item(job, index, tile_of(job, index));
  begin(item.tile.count > 0);
#pragma unroll 1
  while (item.tile.count > 0) {
    index += gridDim.x >> job.split_bits;
    const TokenTile next = S::kStays ? tile_of(job, index) : TokenTile{};
    use(item, next);
    if (next.count == 0) break;
    item = Item(job, index, next);
  }
}

template <class Recipe, class S>
__device__ void fetch_weights(const Job& job, Ring ring, const Ring& inputs) {
  prefetch_map(job.codes);
  if constexpr (Recipe::kScaled) prefetch_map(job.scales);
  volatile uint32_t* flag = fetching_flag(job.fetching);
  // Blocks of one kernel do not wait for each other.
  const auto mark = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(job.work.weights.data) >> 8) | 1;
  const auto take_flag = [&](bool has_items) {
    if (!has_items) return;
    for (uint32_t holder = *flag; holder != 0 && holder != mark && !inputs.is_filled(); holder = *flag)
      __nanosleep(100);
    *flag = mark;
  };
  int fetched = 0;
  int in_flight = 0;
  Ring oldest = ring;
  for_each_item<S>(job, take_flag, [&](const Item& item, const TokenTile& /*next*/) {
    const int row = item.tile.expert * job.rows + item.first_row;
    const auto codes_at = [&](int i) { return job.layout.codes_at(item.step(i) * kStepPieces); };
#pragma unroll 1
    for (int i = 0; i < item.steps; ++i) {
      if (in_flight < (fetched++ < job.weight_stages ? job.first_stages_in_flight : job.stages_in_flight)) {
        ++in_flight;
      } else {
        oldest.await_filled();
        oldest.advance();
      }
      ring.begin_filling(job.tile_rows * S::kRowBytes);
      ring.copy(0, job.codes, codes_at(i), row);
      if constexpr (Recipe::kScaled) {
        ring.copy(job.tile_rows * kStepBytes, job.scales, job.layout.scale_at(item.step(i) / 2 * 2 * kStepPieces), row);
      }
      ring.advance();
    }
  });
  if (fetched > 0) *flag = 0;
}

template <class S>
__device__ void fetch_inputs(const Job& job, Ring ring) {
  prefetch_map(job.inputs);
  const auto begin = [&](bool /*has_items*/) {
    if (job.starts_next_early) let_next_kernel_start();
    wait_for_earlier_kernels();
    let_next_kernel_start();
  };
  for_each_item<S>(job, begin, [&](const Item& item, const TokenTile& /*next*/) {
#pragma unroll 1
    for (int i = 0; i < item.steps * S::kInputStages; ++i) {
      const int box = item.step(i / S::kInputStages) * S::kBoxes + i % S::kInputStages * S::kStageBoxes;
      ring.begin_filling(S::kInputBytes);
      ring.copy(0, job.inputs, S::kDecodes ? 0 : box * kSwizzledBytes, item.tile.first_place, S::kDecodes ? box : 0);
      ring.advance();
    }
  });
}

template <class Recipe, class S>
__device__ __forceinline__ void multiply_items(const Job& job, Ring weights, Ring inputs, float* ending, float* rings) {
  for_each_item<S>(
      job, [](bool /*has_items*/) { wait_for_earlier_kernels(); },
      [&](const Item& item, const TokenTile& next) {
        const Ender<S, S::kEndedTokens> ender(job.work, job.rows, item.tile, item.first_row,
                                              min(job.rows, item.first_row + job.tile_rows), split_of(job), job.splits);
        typename S::Sums sums = {};
        if (S::kHalves == 1 || item.tile.count <= S::kWidth) {
#pragma unroll 1
          for (int i = 0; i < item.steps; ++i)
            S::template multiply<1>(weights, inputs, job.tile_rows, item.step(i), sums);
        } else {
#pragma unroll 1
          for (int i = 0; i < item.steps; ++i)
            S::template multiply<S::kHalves>(weights, inputs, job.tile_rows, item.step(i), sums);
        }
        // After the last item nothing is fetched into the rings, which have room for all its sums.
        const bool is_last = next.count == 0;
        ender.template run<S::kBlocksAtOnce == 1>(sums, Recipe::kSumScale, is_last ? rings : ending, is_last);
      });
}

#endif

template <class Recipe, int Tokens>
__global__ void __launch_bounds__(Shape<Recipe, Tokens>::kThreads, Shape<Recipe, Tokens>::kBlocksAtOnce)
    tiles_kernel(const __grid_constant__ Job job) {
#if RB_WGMMA
  using S = Shape<Recipe, Tokens>;
  // Without static shared memory, the dynamic starts where a swizzled tile may.
  extern __shared__ __align__(kSwizzleAlignment) uint8_t shared[];
  const int inputs_at = job.weight_stages * job.weight_stage_bytes;
  uint8_t* ending = shared + inputs_at + job.input_stages * S::kInputBytes;
  auto* barriers = reinterpret_cast<RingBarriers*>(ending + S::kEndingBytes);
  const Ring weights(barriers[0], shared_address(shared), job.weight_stages, job.weight_stage_bytes);
  const Ring inputs(barriers[1], shared_address(shared) + inputs_at, job.input_stages, S::kInputBytes);
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpLanes, 0);
  if (warp == kWarps) weights.init(kWarps);
  if (warp == kWarps + 1) inputs.init(kWarps);
  __syncthreads();
  if (warp >= kWarps) {
    if constexpr (S::kMovesRegisters) give_up_registers();
    if (warp == kWarps && is_elected()) fetch_weights<Recipe, S>(job, weights, inputs);
    if (warp == kWarps + 1 && is_elected()) fetch_inputs<S>(job, inputs);
  } else {
    if constexpr (S::kMovesRegisters) take_registers();
    multiply_items<Recipe, S>(job, weights, inputs, reinterpret_cast<float*>(ending), reinterpret_cast<float*>(shared));
  }
#endif
}

/// Whether that many clusters can run at once. They cannot span the GPU's groups of SMs, whose sizes vary.
template <class Kernel>
bool fits_at_once(Kernel kernel, const Grid& grid) {
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes),
        "raising shared memory");
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {grid.cluster, 1, 1};
  const cudaLaunchConfig_t config{grid.blocks, grid.threads, static_cast<size_t>(grid.shared_bytes),
                                  nullptr,     &cluster,     1};
  int clusters = 0;
  check(cudaOccupancyMaxActiveClusters(&clusters, kernel, &config), "counting clusters");
  return clusters * grid.cluster >= grid.blocks.x;
}

/// Sets the job's splits and tiles, and returns its grid.
template <class Recipe, int Tokens>
Grid share_out(const GpuLimits& limits, int blocks_each, Job& job) {
  using S = Shape<Recipe, Tokens>;
  const Grouping& grouping = job.work.grouping;
  Grid grid{{}, S::kThreads, S::kBlocksAtOnce == 2 ? half_multiprocessor(limits, 0) : limits.shared_bytes_per_block};
  const int at_once = limits.multiprocessors * blocks_each;
  const int whole_items = ceil_div(job.rows, kTileRows) * grouping.most_tiles;
  // Steps that decode their weights are too slow for fewer blocks than SMs to keep memory busy.
  const bool doubles_up = blocks_each == 2 || (S::kDecodes && S::kBlocksAtOnce == 2);
  const int most_blocks = limits.multiprocessors * (doubles_up ? 3 : 2) / 2;
  for (job.splits = grouping.is_routed() ? 1 : kMostClusterBlocks; job.splits > 1; job.splits /= 2) {
    grid.cluster = job.splits;
    grid.blocks = whole_items * job.splits;
    const bool is_useful = whole_items * job.splits <= most_blocks && 2 * job.splits <= job.steps;
    if (is_useful && fits_at_once(tiles_kernel<Recipe, Tokens>, grid)) break;
  }
  grid.cluster = job.splits;
  job.split_bits = __builtin_ctz(job.splits);

  // A dense matrix's tiles shrink until every block has as many.
  const int clusters = job.splits > 1 ? std::max(whole_items, limits.multiprocessors / 16 * 16 / job.splits) : at_once;
  const int row_tiles = round_up(whole_items, clusters) / grouping.most_tiles;
  const bool shrinks =
      !grouping.is_routed() && (S::kStays || whole_items <= clusters) && (S::kBlocksAtOnce == 2 || job.splits == 1);
  job.tile_rows = shrinks ? std::max(kTileRows / 2, round_up(ceil_div(job.rows, row_tiles), 8)) : kTileRows;
  job.row_tiles = ceil_div(job.rows, job.tile_rows);
  const int items = job.row_tiles * grouping.most_tiles;
  grid.blocks = (S::kStays ? std::min(clusters, items) : items) * job.splits;
  return grid;
}

template <class Recipe, int Tokens = kLeastTileTokens>
Launch prepare_job(Gpu& gpu, Job job) {
  using S = Shape<Recipe, Tokens>;
  const Grouping& grouping = job.work.grouping;
  if constexpr (Tokens < kMostWgmmaTokens / (S::kDecodes ? 2 : 1)) {
    if (Tokens < grouping.tile_tokens) return prepare_job<Recipe, 2 * Tokens>(gpu, job);
  }
  // A narrow step is limited by its latency, which a second block hides. A wide, dense one leaves that room to the next
  // kernel.
  const int blocks_each = grouping.is_routed() || Tokens <= 16 ? S::kBlocksAtOnce : 1;
  const Grid grid = share_out<Recipe, Tokens>(gpu.limits(), blocks_each, job);

  const int room = grid.shared_bytes - S::kEndingBytes - 2 * sizeof(RingBarriers);
  job.weight_stage_bytes = round_up(job.tile_rows * S::kRowBytes, kSwizzleAlignment);
  job.weight_stages = std::min(kMostWeightStages, room / (job.weight_stage_bytes + S::kBoxes * S::kBoxBytes));
  job.input_stages = std::min(kMostRingStages, (room - job.weight_stages * job.weight_stage_bytes) / S::kInputBytes);
  const auto stages_of = [&](int bytes) {
    return std::min(job.weight_stages, ceil_div(bytes, job.weight_stage_bytes));
  };
  job.first_stages_in_flight = stages_of(kBytesInFlightPaired);
  const int paired = grouping.is_routed() ? kBytesInFlightPairedExperts : kBytesInFlightPaired;
  job.stages_in_flight = stages_of(blocks_each == 1 ? kBytesInFlightAlone : paired);

  const ByteMatrix weights{job.work.weights.data, job.layout.bytes, job.work.weights.rows};
  job.starts_next_early = !grouping.is_routed() && weights.rows * weights.row_bytes >= kLeastBytesToStartEarly;
  job.codes = tensor_map(weights, job.tile_rows);
  if (Recipe::kScaled) job.scales = tensor_map(weights, job.tile_rows, kScaleBoxBytes);
  const ByteMatrix inputs{job.work.inputs.values, job.work.inputs.row_bytes(), grouping.assignments()};
  job.inputs = S::kDecodes ? tensor_map_of_boxes(inputs, Tokens, S::kStageBoxes) : tensor_map(inputs, Tokens);
  return kernel_launch(gpu, tiles_kernel<Recipe, Tokens>, grid, job);
}

}  // namespace

Launch prepare_wgmma_tiles(Gpu& gpu, const Multiplication& work) {
  const RowLayout layout = RowLayout::of(work.weights.format, work.weights.cols);
  const Job job{{}, {}, {}, work, layout, work.rows(), ceil_div(layout.pieces, kStepPieces), gpu.fetching_flags()};
  if (work.inputs.in_fp8) return prepare_job<Fp8InputsRecipe>(gpu, job);
  return visit_recipe<Fp8Recipe>(work.weights.format,
                                 [&](auto recipe) { return prepare_job<decltype(recipe)>(gpu, job); });
}

}  // namespace rankbench::cuda
