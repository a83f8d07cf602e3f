// A model's matrices times one token, with norm, quantisation, routing, bias, activation, residual and all-reduce in
// the same kernel. Limited by device memory, and by how long memory stands idle between one kernel and the next.
//
// A block owns up to 256 rows, or 512 of a dense gate/up. One warp fetches them into a ring in shared memory, starting
// while earlier kernels still run; eight multiply on tensor cores. To `mma`, a warp's 8 rows are 16: the two halves of
// a step, which meet the two halves of the inputs in columns 0 and 1. At the end a thread takes a row. stream_plan.hpp
// has the geometry.
#include "kernels/linear/one_token_fetch.cuh"
#include "kernels/linear/one_token_inputs.cuh"
#include "kernels/linear/token_kernels.hpp"

namespace rankbench::cuda {
namespace {

using namespace one_token;

struct NoTurn {
  __device__ NoTurn(const push::Channel& /*channel*/, int /*cell*/) {}
};

/// If it `Sums`, each thread all-reduces the row that it has finished. The next kernel fills its ring meanwhile.
template <class Recipe, Role R, bool Sums>
class Multiplier {
 public:
  __device__ explicit Multiplier(const Block<R>& block)
      : block_(block), job_(block.job), plan_(block.plan), inputs_(block) {}

  __device__ void run(int warp) const {
    const int thread = warp * kWarpLanes + threadIdx.x;
    // The row that this thread finishes. All it needs is loaded early, and first used after the last weight.
    const int slot = R == Role::kRoutedDown ? thread / plan_.most_rows : 0;
    const int row = thread - slot * plan_.most_rows;
    const bool has_row = row < block_.count && slot < block_.summed_slots();
    RowTerms terms;
    if (!kRouted<R> && has_row) terms.load(job_.weights, block_.matrix_row(0, row));
    const int later_row = row + kStreamThreads;
    RowTerms later_terms;
    if (kRowsAThread<R> == 2 && later_row < block_.count)
      later_terms.load(job_.weights, block_.matrix_row(0, later_row));
    const float unscale = inputs_.take(warp, thread, has_row ? slot : 0);
    const bool adds = kRowStep<R> == 1 && job_.output.add_to_stream && thread < block_.count;
    const Bf16Bits residual = adds ? __ldcg(job_.output.stream + block_.expert_row(thread)) : 0;
    std::conditional_t<Sums, push::Turn<1>, NoTurn> turn{job_.channel,
                                                         block_.expert_row(min(thread, block_.count - 1))};
    if (kRouted<R> && has_row)
      terms.load(job_.weights, block_.matrix_row(block_.control.choices[slot + block_.own_slot].expert, row));
    const float input_scale = Recipe::kSumScale * unscale * inputs_.inverse_rms();

    multiply(warp);
    meet<kStreamThreads>();
    float* partials = reinterpret_cast<float*>(block_.shared + plan_.partials_offset) + thread * plan_.warps_across;
    float value = has_row ? terms.apply(sum_of(partials) * input_scale) : 0;
    if constexpr (kRowStep<R> == 2) {
      activate_pair(row, value);
      if (kRowsAThread<R> == 1 || block_.count <= kStreamThreads) return;
      partials += kStreamThreads * plan_.warps_across;
      activate_pair(later_row, later_row < block_.count ? later_terms.apply(sum_of(partials) * input_scale) : 0);
      return;
    }
    if constexpr (R == Role::kRoutedDown) {
      if (has_row) *partials = value * block_.control.choices[slot].weight;
      meet<kStreamThreads>();
      value = 0;
      for (int i = 0; thread < block_.count && i < block_.summed_slots(); ++i)
        value += partials[i * plan_.most_rows * plan_.warps_across];
    }
    if (thread >= block_.count) return;
    value += bf16_to_float(residual);
    if constexpr (Sums) {
      turn.send(job_.channel, push::cell_of_value(float_to_bf16(value)));
      job_.output.stream[block_.expert_row(thread)] = receive_sum(job_.channel, turn, float_to_bf16(value));
    } else {
      VectorOutput{job_.output.values, job_.output.stream}.store(block_.expert_row(thread), value);
    }
  }

 private:
  struct RowTerms {
    float scale = 1;
    Bf16Bits bias = 0;

    __device__ void load(const Weights& weights, int64_t row) {
      if (weights.row_scales != nullptr) scale = weights.row_scales[row];
      if (weights.bias != nullptr) bias = weights.bias[row];
    }

    __device__ float apply(float sum) const { return fmaf(sum, scale, bf16_to_float(bias)); }
  };

  /// By whole warps. An even row is a gate, and the next lane has its up.
  __device__ void activate_pair(int row, float value) const {
    const float up = __shfl_down_sync(kAllLanes, value, 1);
    if (row >= block_.count || row % 2 != 0) return;
    job_.output.store((block_.own_slot * plan_.shape.rows + block_.expert_row(row)) / 2,
                      activate<true>(job_.activation, value, up));
  }

  __device__ float sum_of(const float* partials) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kStreamWarps; ++i) sum += i < plan_.warps_across ? partials[i] : 0;
    return sum;
  }

  /// Some steps from `first_piece` on. `row` and `inputs` are shared addresses of the chunk's start.
  template <int Steps>
  __device__ static void multiply_steps(uint32_t row, int first_piece, int pieces, uint32_t inputs,
                                        float (&sums)[2][4]) {
    uint4 codes[2 * Steps];
    uint32_t scales[2 * Steps] = {};
#pragma unroll
    for (int i = 0; i < 2 * Steps; ++i) {
      // Past the end of a row the inputs are zero, but stale bytes could be NaN.
      const int own = first_piece + threadIdx.x % 4 + 4 * i;
      const int piece = i < 2 * Steps - 2 ? own : min(own, pieces - 1);
      codes[i] = load_shared_quad(row + piece * kPieceBytes);
      if (Recipe::kScaled) scales[i] = load_shared_byte(row + pieces * kPieceBytes + piece);
    }
#pragma unroll
    for (int i = 0; i < Steps * Recipe::kParts; ++i) {
      const int step = i / Recipe::kParts;
      const int part = i % Recipe::kParts;
      const unsigned quad = threadIdx.x % kStepPieces * Recipe::kParts + part;
      Recipe::multiply(
          sums[i % 2], Recipe::decode(codes[2 * step], scales[2 * step], part),
          Recipe::decode(codes[2 * step + 1], scales[2 * step + 1], part),
          threadIdx.x < kStepPieces
              ? load_shared_quad(inputs + (step * kStepPieces * Recipe::kParts + (quad ^ (quad / 8))) * kPieceBytes)
              : uint4{});
    }
  }

  __device__ void multiply(int warp) const {
    constexpr int kPieceInputBytes = Recipe::kParts * kPieceBytes;
    const int across = warp & (plan_.warps_across - 1);
    const int own_row = (warp - across) * plan_.tile_rows / kStreamWarps + threadIdx.x / 4;
    const int first_piece = across * plan_.warp_pieces;
    const uint32_t ring =
        in_a_register(shared_address(block_.shared) + min(own_row, plan_.most_rows - 1) * plan_.pitch);
    const uint32_t full = in_a_register(shared_address(block_.control.full));
    float* partials = reinterpret_cast<float*>(block_.shared + plan_.partials_offset) + across;
    RingPlace place;
#pragma unroll 1
    for (int slot = 0; slot < block_.summed_slots(); ++slot) {
      const uint32_t inputs = in_a_register(shared_address(inputs_.staged(slot, 0)) + first_piece * kPieceInputBytes);
#pragma unroll 1
      for (int tile_row = 0; tile_row < block_.count; tile_row += plan_.tile_rows) {
        // Past the end of a short tile this multiplies stale bytes, for rows that are not stored.
        float sums[2][4] = {};
#pragma unroll 1
        for (int done = 0; done < plan_.layout.pieces; done += plan_.chunk_pieces) {
          const int pieces = min(plan_.chunk_pieces, plan_.layout.pieces - done);
          const int own_pieces = min(plan_.warp_pieces, pieces - first_piece);
          const uint32_t row = ring + place.stage * plan_.stage_bytes;
          const uint32_t barrier = full + place.stage * sizeof(uint64_t);
          await_barrier(barrier, place.parity);
          if (most_warp_steps(Recipe::kScaled) > 3 && own_pieces > 3 * kStepPieces) {
            multiply_steps<4>(row, first_piece, pieces, inputs + done * kPieceInputBytes, sums);
          } else if (own_pieces > 2 * kStepPieces) {
            multiply_steps<3>(row, first_piece, pieces, inputs + done * kPieceInputBytes, sums);
          } else if (own_pieces > kStepPieces) {
            multiply_steps<2>(row, first_piece, pieces, inputs + done * kPieceInputBytes, sums);
          } else if (own_pieces > 0) {
            multiply_steps<1>(row, first_piece, pieces, inputs + done * kPieceInputBytes, sums);
          }
          arrive_at_barrier(barrier + offsetof(Control, empty));
          place.advance(plan_.stages);
        }
        if (threadIdx.x % 4 == 0 && tile_row + own_row < block_.count) {
          partials[(slot * plan_.most_rows + tile_row + own_row) * plan_.warps_across] =
              (sums[0][0] + sums[1][0]) + (sums[0][3] + sums[1][3]);
        }
      }
    }
  }

  const Block<R>& block_;
  const Job& job_;
  const StreamPlan& plan_;
  Inputs<Recipe, R> inputs_;
};

// Few enough registers to share a multiprocessor with any neighbour.
template <class Recipe, Role R, bool Sums>
__global__ void __launch_bounds__(kThreads, 3) one_token_kernel(const __grid_constant__ Job job) {
  extern __shared__ __align__(128) uint8_t shared[];
  __shared__ Control control;
  // Through a shuffle, so that the compiler knows it to be the same across the warp.
  const int warp = __shfl_sync(kAllLanes, threadIdx.y, 0);
  if (warp == kStreamWarps && threadIdx.x < job.plan.stages) {
    init_barrier(shared_address(control.full + threadIdx.x), kFetchArrivals);
    init_barrier(shared_address(control.empty + threadIdx.x), kStreamThreads);
    if (threadIdx.x == 0) init_barrier(shared_address(&control.waited), 1);
    fence_before_bulk_copies();
  }
  if (Recipe::kQuantisesInputs && warp == 0 && threadIdx.x < kMostModelTopK) control.slot_sizes[threadIdx.x] = 0;
  __syncthreads();
  const Block<R> block(job, shared, control);
  if (warp == kStreamWarps) {
    Fetcher<R>(block).run();
  } else {
    Multiplier<Recipe, R, Sums>(block).run(warp);
  }
}

/// Empty if the kernel cannot take the job.
template <Role R>
Launch prepare_job(Gpu& gpu, Job job) {
  const int slots = job.router.top_k;
  const std::optional<StreamPlan> plan = plan_stream(
      {job.weights.format, static_cast<int>(job.weights.rows / job.router.experts), job.weights.cols, kRowStep<R>,
       R == Role::kRoutedDown ? slots : 1, R == Role::kRoutedGateUp ? slots : 1, kRowsAThread<R>},
      gpu.limits());
  const bool sums = job.channel.ranks > 0;
  // Blocks that wait for those of other ranks must all be resident at once.
  if (!plan || job.inputs.tokens > 1 || (sums && plan->blocks > gpu.limits().multiprocessors)) return {};
  job.plan = *plan;
  job.fetching = gpu.fetching_flags();
  const Grid grid{dim3(plan->blocks), dim3(kWarpLanes, kStreamWarps + 1), plan->shared_bytes};
  const auto launch_with = [&](auto recipe) {
    if constexpr (kRowStep<R> == 1) {
      if (sums) return kernel_launch(gpu, one_token_kernel<decltype(recipe), R, true>, grid, job);
    }
    return kernel_launch(gpu, one_token_kernel<decltype(recipe), R, false>, grid, job);
  };
  if (!job.inputs.in_fp8) return visit_recipe<Fp8HalfRecipe>(job.weights.format, launch_with);
  require_fp8_activations();
  return launch_with(Fp8QuantisingRecipe{});
}

}  // namespace

Launch prepare_one_token(Gpu& gpu, const Project& op, const push::Channel& channel) {
  Job job{{}, op.weights, op.inputs, op.output};
  job.channel = channel;
  return prepare_job<Role::kPlain>(gpu, job);
}

Launch prepare_one_token(Gpu& gpu, const FeedForward& op, const push::Channel& channel) {
  const Job gate_up{{}, op.gate_up, op.inputs, {nullptr, op.activations}, op.router, op.activation};
  Job down{{}, op.down, {op.activations}, op.output, op.router};
  down.inputs.in_fp8 = op.inputs.in_fp8;
  down.channel = channel;
  const bool routed = op.router.logits != nullptr;
  const Launch first =
      routed ? prepare_job<Role::kRoutedGateUp>(gpu, gate_up) : prepare_job<Role::kGateUp>(gpu, gate_up);
  const Launch second = routed ? prepare_job<Role::kRoutedDown>(gpu, down) : prepare_job<Role::kPlain>(gpu, down);
  return first && second ? in_sequence({first, second}) : Launch();
}

}  // namespace rankbench::cuda
