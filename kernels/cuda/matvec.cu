// One-token matvec for every format, and both stages of the gated MLP. Limited by device memory once a launch has a few
// megabytes to read; below that, by the latency from the end of one kernel to the first store of the next.
//
// A block owns a contiguous range of rows. A warp owns one stripe of them (formats/stripes.hpp), so each lane keeps its
// 32 activations in registers while tiles of rows stream through the warp's ring. The first tiles are fetched while the
// previous kernel still runs. Warps leave one partial sum a row in shared memory, and the block ends by adding them and
// applying norm, scale, bias and activation or residual. matvec_plan.hpp has the geometry.
#include "kernels/cuda/matvec_plan.hpp"
#include "kernels/cuda/prepare.hpp"
#include "kernels/cuda/tile_ring.cuh"

namespace rankbench::cuda {
namespace {

enum class Role { kPlain, kGateUp, kDown };

struct Job {
  Role role;
  Linear linear;
  Routing routing;
  Activation activation;
  VectorInput input;
  VectorOutput output;
  StripeLayout layout;
  MatvecShape shape;
  MatvecPlan plan;
};

struct BlockRows {
  int first;  // within an expert
  int count;
};

__device__ BlockRows rows_of_block(const Job& job) {
  const int block = blockIdx.x;
  const int first_step = block * job.plan.steps_each + min(block, job.plan.longer_blocks);
  const int steps = job.plan.steps_each + (block < job.plan.longer_blocks ? 1 : 0);
  return {first_step * job.shape.row_step, steps * job.shape.row_step};
}

/// Where the block's rows start in the stacked matrix. `summed_slot` is 0 except in the down stage.
__device__ int64_t first_matrix_row(const Job& job, BlockRows rows, int summed_slot) {
  const int expert = job.routing.ids != nullptr ? __ldcg(job.routing.ids + blockIdx.y + summed_slot) : 0;
  return int64_t{expert} * job.shape.rows + rows.first;
}

/// Each row's scale and bias, times its expert's weight: fetched early, as they are cold.
__device__ void stage_factors(const Job& job, BlockRows rows, float2* factors) {
  const MatrixView& matrix = job.linear.matrix;
  for (int index = threadIdx.x; index < job.shape.summed_slots * rows.count; index += blockDim.x) {
    const int slot = job.shape.summed_slots == 1 ? 0 : index / rows.count;
    const int row = index - slot * rows.count;
    const int64_t matrix_row = first_matrix_row(job, rows, slot) + row;
    const bool weighted = job.role == Role::kDown && job.routing.ids != nullptr;
    const float weight = weighted ? __ldcg(job.routing.weights + slot) : 1;
    const float scale = matrix.row_scales != nullptr ? matrix.row_scales[matrix_row] : 1;
    const float bias = job.linear.bias != nullptr ? bf16_to_float(job.linear.bias[matrix_row]) : 0;
    factors[slot * job.plan.most_rows + row] = {weight * scale, weight * bias};
  }
}

/// Staged inputs are swizzled: a lane's eight float4s would otherwise share banks with every other lane's.
__device__ int staged_index(int unit, int quad) { return unit * 8 + (quad ^ (unit % 8)); }

__device__ float4 load_bf16_quad(const Bf16Bits* first) {
  const uint2 loaded = *reinterpret_cast<const uint2*>(first);
  const uint32_t words[] = {loaded.x, loaded.y};
  return {Bf16::lane_weight(words, 0), Bf16::lane_weight(words, 1), Bf16::lane_weight(words, 2),
          Bf16::lane_weight(words, 3)};
}

/// One warp's share of a stripe's inputs: quads `first`, `first + step`, ... of 256. Columns from `cols` on are zero.
struct InputShare {
  int64_t offset;  // of the stripe's first column in the input
  int cols;
  int first;
  int step;
};

/// The slow way, for a width that leaves quads unaligned or cut. Returns this lane's sum of squares.
__device__ __noinline__ float stage_ragged_inputs(const VectorInput& input, InputShare share, float4* staged) {
  float squares = 0;
  for (int quad = share.first; quad < kMostStripeUnits * 8; quad += share.step) {
    for (int col = quad * 4; col < quad * 4 + 4; ++col) {
      float value = 0;
      if (col < share.cols && input.values != nullptr) value = input.values[share.offset + col];
      if (col < share.cols && input.values == nullptr) {
        value = bf16_to_float(input.stream[share.offset + col]);
        squares = fmaf(value, value, squares);
        value *= bf16_to_float(input.norm_gain[share.offset + col]);
      }
      reinterpret_cast<float*>(staged + staged_index(quad / 8, quad % 8))[col % 4] = value;
    }
  }
  return squares;
}

/// Coalesced loads, all issued before the first is used. A norm's gain is applied here and its 1 / rms in the epilogue,
/// which saves a pass. Returns this lane's sum of squares.
__device__ float stage_inputs(const VectorInput& input, InputShare share, float4* staged) {
  constexpr int kMostQuads = 8;
  float squares = 0;
  float4 quads[kMostQuads] = {};
  if (input.values != nullptr) {
#pragma unroll
    for (int i = 0; i < kMostQuads; ++i) {
      const int col = (share.first + i * share.step) * 4;
      if (col < share.cols) quads[i] = *reinterpret_cast<const float4*>(input.values + share.offset + col);
    }
  } else {
#pragma unroll
    for (int i = 0; i < kMostQuads; ++i) {
      const int col = (share.first + i * share.step) * 4;
      if (col >= share.cols) continue;
      const float4 x = load_bf16_quad(input.stream + share.offset + col);
      const float4 gain = load_bf16_quad(input.norm_gain + share.offset + col);
      squares = fmaf(x.x, x.x, fmaf(x.y, x.y, fmaf(x.z, x.z, fmaf(x.w, x.w, squares))));
      quads[i] = {x.x * gain.x, x.y * gain.y, x.z * gain.z, x.w * gain.w};
    }
  }
#pragma unroll
  for (int i = 0; i < kMostQuads; ++i) {
    const int quad = share.first + i * share.step;
    if (quad < kMostStripeUnits * 8) staged[staged_index(quad / 8, quad % 8)] = quads[i];
  }
  return squares;
}

template <class F>
__device__ LaneInputs<F> read_lane_inputs(const float4* staged, int lane) {
  LaneInputs<F> inputs;
#pragma unroll
  for (int quad = 0; quad < 8; ++quad) {
    const float4 loaded = staged[staged_index(lane, quad)];
    inputs.values[4 * quad] = loaded.x;
    inputs.values[4 * quad + 1] = loaded.y;
    inputs.values[4 * quad + 2] = loaded.z;
    inputs.values[4 * quad + 3] = loaded.w;
  }
  return inputs;
}

/// Sums several rows over the warp, each by the butterfly 16, 8, 4, 2, 1. The first steps trade rows between lanes
/// instead of repeating them, so that lane l ends with row l / (32 / Rows).
template <int Rows, int Distance = kWarpLanes / 2>
__device__ float sum_rows(const float* sums, int lane) {
  if constexpr (Distance == 0) {
    return sums[0];
  } else if constexpr (Rows == 1) {
    const float sum = sums[0] + __shfl_xor_sync(kAllLanes, sums[0], Distance);
    return sum_rows<1, Distance / 2>(&sum, lane);
  } else {
    const bool upper = (lane & Distance) != 0;
    float kept[Rows / 2];
#pragma unroll
    for (int row = 0; row < Rows / 2; ++row) {
      const float low = sums[row];
      const float high = sums[row + Rows / 2];
      kept[row] = (upper ? high : low) + __shfl_xor_sync(kAllLanes, upper ? low : high, Distance);
    }
    return sum_rows<Rows / 2, Distance / 2>(kept, lane);
  }
}

/// The tiles of one segment that one warp multiplies: every `teams`th, from its team's number on.
template <class F>
struct WarpTiles {
  const uint8_t* block_start;
  int row_bytes;
  int units;
  int first_row;
  int row_stride;
  int end_row;  // 0 for a warp that has no segment in this pass

  __device__ void fetch(const TileRing& ring, int stage, int row) const {
    if (row < end_row) ring.fetch(stage, block_start + row * row_bytes, min(kTileRows<F>, end_row - row) * row_bytes);
  }

  __device__ void fill(const TileRing& ring, int first_stage, int end_stage) const {
    for (int stage = first_stage; stage < end_stage; ++stage) fetch(ring, stage, first_row + stage * row_stride);
  }

  __device__ void multiply(TileRing& ring, int stages, const LaneInputs<F>& inputs, int lane, float* partials) const {
    constexpr int kLanesPerRow = kWarpLanes / kTileRows<F>;
    const int unit = lane < units ? lane : 0;  // spare lanes have zero inputs
    int stage = 0;
    for (int row = first_row; row < end_row; row += row_stride) {
      const uint8_t* tile = ring.await(stage);
      // Past the end of a short tile this multiplies stale bytes, into sums that are not stored.
      float sums[kTileRows<F>];
#pragma unroll
      for (int i = 0; i < kTileRows<F>; ++i) sums[i] = inputs.dot(tile + i * row_bytes, units, unit);
      const float sum = sum_rows<kTileRows<F>>(sums, lane);
      __syncwarp();
      fetch(ring, stage, row + stages * row_stride);
      const int own_row = row + lane / kLanesPerRow;
      if (lane % kLanesPerRow == 0 && own_row < end_row) partials[own_row] = sum;
      stage = stage + 1 == stages ? 0 : stage + 1;
    }
  }
};

__device__ float finish_row(const Job& job, const float* partials, const float2* factors, int row, float sum_scale) {
  float total = 0;
  for (int slot = 0; slot < job.shape.summed_slots; ++slot) {
    float sum = 0;
    for (int stripe = 0; stripe < job.shape.stripes; ++stripe) {
      sum += partials[(slot * job.shape.stripes + stripe) * job.plan.most_rows + row];
    }
    const float2 factor = factors[slot * job.plan.most_rows + row];
    total += fmaf(sum * sum_scale, factor.x, factor.y);
  }
  return total;
}

__device__ void store_outputs(const Job& job, BlockRows rows, const float* partials, const float2* factors,
                              float sum_scale) {
  const bool paired = job.role == Role::kGateUp;
  for (int row = threadIdx.x * job.shape.row_step; row < rows.count; row += blockDim.x * job.shape.row_step) {
    const float value = finish_row(job, partials, factors, row, sum_scale);
    if (paired) {
      const float up = finish_row(job, partials, factors, row + 1, sum_scale);
      job.output.store((blockIdx.y * job.shape.rows + rows.first + row) / 2, activate(job.activation, value, up));
    } else {
      job.output.store(rows.first + row, value);
    }
  }
}

template <class F>
__global__ void __launch_bounds__(kMostWarps* kWarpLanes, 2) matvec_kernel(const __grid_constant__ Job job) {
  extern __shared__ __align__(128) uint8_t shared[];
  __shared__ uint64_t barriers[kMostWarps][kMostStages];
  __shared__ float warp_squares[kMostWarps];
  const MatvecPlan& plan = job.plan;
  auto* partials = reinterpret_cast<float*>(shared + plan.partials_offset);
  auto* factors = reinterpret_cast<float2*>(shared + plan.factors_offset);
  const int lane = threadIdx.x % kWarpLanes;
  const int warp = __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarpLanes), 0);
  const int team = warp / plan.segments_across;
  const int across = warp % plan.segments_across;
  const BlockRows rows = rows_of_block(job);
  const bool normed = job.input.values == nullptr;

  TileRing ring(shared + warp * plan.tile_bytes, plan.warps() * plan.tile_bytes, barriers[warp], plan.stages, lane);
  if (lane == 0) warp_squares[warp] = 0;
  if (normed && threadIdx.x * 64 < job.layout.cols) prefetch_to_l2(job.input.norm_gain + threadIdx.x * 64);
  // Gate/up cannot know its experts before the router has finished. Down can: it starts only after gate/up's wait.
  if (job.role == Role::kGateUp && job.routing.ids != nullptr) wait_for_earlier_kernels();

  for (int first_segment = 0; first_segment < plan.segments; first_segment += plan.segments_across) {
    const bool active = first_segment + across < plan.segments;
    const int segment = active ? first_segment + across : 0;
    const int slot = segment / job.shape.stripes;
    const Stripe stripe = job.layout.stripe(segment % job.shape.stripes);
    const uint8_t* block_start = static_cast<const uint8_t*>(job.linear.matrix.packed) + stripe.offset +
                                 first_matrix_row(job, rows, slot) * stripe.row_bytes;
    const WarpTiles<F> tiles{block_start,         stripe.row_bytes,          stripe.units,
                             team * kTileRows<F>, plan.teams * kTileRows<F>, active ? rows.count : 0};
    tiles.fill(ring, 0, plan.early_stages);
    if (first_segment == 0) {
      stage_factors(job, rows, factors);
      wait_for_earlier_kernels();
      let_next_kernel_start();
    }

    auto* staged = reinterpret_cast<float4*>(shared + plan.inputs_offset + across * kStripeInputBytes);
    const InputShare share{int64_t{slot} * job.layout.cols + stripe.first_col,
                           active ? min(stripe.units * kUnitCols, job.layout.cols - stripe.first_col) : 0,
                           team * kWarpLanes + lane, plan.teams * kWarpLanes};
    const bool ragged = !F::kQuantised && job.layout.cols % 4 != 0;
    float squares = ragged ? stage_ragged_inputs(job.input, share, staged) : stage_inputs(job.input, share, staged);
    __syncthreads();
    LaneInputs<F> inputs = read_lane_inputs<F>(staged, lane);
    if (plan.early_stages < plan.stages) {
      fence_before_bulk_copies();
      __syncthreads();
      tiles.fill(ring, plan.early_stages, plan.stages);
    }
    if (normed) {
      squares = warp_sum(squares);
      if (lane == 0) warp_squares[warp] += squares;
    }
    inputs.prepare();
    tiles.multiply(ring, plan.stages, inputs, lane, partials + segment * plan.most_rows);
    __syncthreads();
  }

  float sum_scale = LaneInputs<F>::kSumScale;
  if (normed) {
    const float squares = warp_sum(lane < plan.warps() ? warp_squares[lane] : 0);
    sum_scale *= rsqrtf(squares / static_cast<float>(job.layout.cols) + job.input.norm_epsilon);
  }
  store_outputs(job, rows, partials, factors, sum_scale);
}

Launch prepare_job(Gpu& gpu, Job job) {
  const MatrixView& matrix = job.linear.matrix;
  return matrix.format.visit([&](auto format) {
    using F = decltype(format);
    job.layout = StripeLayout::of<F>(matrix.rows, matrix.cols);
    job.shape.rows = static_cast<int>(matrix.rows / job.routing.experts);
    job.shape.row_step = job.role == Role::kGateUp ? 2 : 1;
    job.shape.stripes = job.layout.stripes;
    job.shape.summed_slots = job.role == Role::kDown ? job.routing.top_k : 1;
    job.shape.separate_slots = job.role == Role::kGateUp ? job.routing.top_k : 1;
    job.shape.tile_rows = kTileRows<F>;
    job.shape.row_bytes = job.layout.row_bytes;
    job.plan = plan_matvec(job.shape, gpu.limits());
    const Grid grid{dim3(job.plan.blocks, job.shape.separate_slots), job.plan.warps() * kWarpLanes,
                    job.plan.shared_bytes};
    return kernel_launch(gpu, matvec_kernel<F>, grid, job);
  });
}

}  // namespace

Launch prepare(Gpu& gpu, const Matvec& op) {
  return prepare_job(gpu, {Role::kPlain, op.linear, Routing{}, Activation{}, op.input, op.output});
}

Launch prepare(Gpu& gpu, const GatedMlp& op) {
  const VectorOutput to_activations{op.activations};
  const VectorInput from_activations{op.activations};
  return in_sequence(
      {prepare_job(gpu, {Role::kGateUp, op.gate_up, op.routing, op.activation, op.input, to_activations}),
       prepare_job(gpu, {Role::kDown, op.down, op.routing, op.activation, from_activations, op.output})});
}

}  // namespace rankbench::cuda
