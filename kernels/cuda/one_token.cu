// A model's matrices times one token, with norm, routing, bias, activation and residual in the same kernel. Limited by
// device memory, and by how long memory stands idle between one kernel and the next.
//
// A block owns a contiguous range of rows. One warp fetches them into a ring in shared memory, starting while earlier
// kernels still run; eight multiply on tensor cores. To `mma`, a warp's 8 rows are 16: the two halves of a step, which
// meet the two halves of the inputs in columns 0 and 1. At the end a thread takes a row. stream_plan.hpp has the
// geometry.
//
// Memory is kept busy across the gap between two kernels by the second filling its ring just then. It is launched much
// sooner, as the first passes its wait: while that one is on every multiprocessor, so that the second is too, once. It
// then watches a flag that the first holds until its last fetch. The flag is only a hint, and is ignored once the first
// has finished.
#include "kernels/cuda/async_copies.cuh"
#include "kernels/cuda/choose_experts.cuh"
#include "kernels/cuda/piece_math.cuh"
#include "kernels/cuda/stream_plan.hpp"
#include "kernels/cuda/token_kernels.hpp"

namespace rankbench::cuda {
namespace {

constexpr int kThreads = kStreamThreads + kWarpLanes;
constexpr int kPrefetchBytes = 16 * 1024;  // into L2, once the ring is full

/// A dense MLP's down stage is kPlain.
enum class Role { kPlain, kGateUp, kRoutedGateUp, kRoutedDown };

struct Job {
  StreamPlan plan;
  Weights weights;
  TokenInputs inputs;
  VectorOutput output;
  Router router;
  Activation activation;
  uint32_t* fetching;  // Gpu::fetching_flags
};

struct Control {
  uint64_t full[kMostStreamStages];
  uint64_t empty[kMostStreamStages];
  ExpertChoice choices[kMostModelTopK];
  volatile uint32_t has_waited;
  alignas(16) float squares[kStreamWarps];
  alignas(16) uint32_t sizes[kStreamWarps];
};

static_assert(sizeof(Control) <= kStreamStaticBytes);

struct RingPlace {
  int stage = 0;
  uint32_t parity = 0;

  __device__ void advance(int stages) {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
};

/// Barrier 1 of the block, at which the fetching warp only reports, and only if it has chosen experts.
template <int Threads>
__device__ __forceinline__ void meet() {
  asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory");
}

template <class Recipe, Role R>
class Block {
 public:
  __device__ Block(const Job& job, uint8_t* shared, Control& control)
      : job_(job), plan_(job.plan), shared_(shared), control_(control) {
    const int slots = R == Role::kRoutedGateUp ? plan_.shape.separate_slots : 1;
    own_slot_ = blockIdx.x % slots;
    index_ = blockIdx.x / slots;
    blocks_ = ceil_div(plan_.blocks - own_slot_, slots);
    const int steps_each = plan_.shape.rows / kRowStep / blocks_;
    const int longer_blocks = plan_.shape.rows / kRowStep - steps_each * blocks_;
    count_ = (steps_each + (index_ < longer_blocks ? 1 : 0)) * kRowStep;
    dealt_rows_ = steps_each * kRowStep & -plan_.tile_rows;
    rest_offset_ = (blocks_ - index_ - 1) * dealt_rows_ + (index_ * steps_each + min(index_, longer_blocks)) * kRowStep;
  }

  __device__ void fetch() const {
    const int lane = threadIdx.x;
    // Gate/up cannot know its experts before the router has finished. Down can: it starts only after gate/up's wait.
    volatile uint32_t* flag = own_flag();
    if (R == Role::kRoutedGateUp) {
      *flag = 1;
      wait_for_earlier_kernels();
    }
    ExpertChoice choice{};
    if constexpr (kRouted) {
      choice = choose_experts(job_.router, 0, lane);
      if (lane < job_.router.top_k)
        control_.choices[lane] = {choice.expert, R == Role::kRoutedDown ? choice.weight : 0};
      asm volatile("bar.arrive 1, %0;" ::"n"(kThreads) : "memory");
    }
    if (R != Role::kRoutedGateUp) {
      while (control_.has_waited == 0 && *flag != 0) __nanosleep(100);
      *flag = 1;
    }
    fetch_tiles(choice.expert);
    *flag = 0;
    if (R == Role::kRoutedGateUp && blockIdx.x == 0 && lane < job_.router.top_k)
      note_choice(job_.router, 0, lane, choice.expert);
    if (!RB_BULK_COPIES) asm volatile("cp.async.wait_all;" ::: "memory");
  }

  __device__ void compute(int warp) const {
    const int thread = warp * kWarpLanes + threadIdx.x;
    // The row that this thread finishes. All it needs is loaded early, and first used after the last weight.
    const int slot = R == Role::kRoutedDown ? thread / plan_.most_rows : 0;
    const int row = thread - slot * plan_.most_rows;
    const bool has_row = row < count_ && slot < summed_slots();
    RowTerms terms;
    if (!kRouted && has_row) terms.load(job_.weights, matrix_row(0, row));
    const float unscale = take_inputs(warp, thread);
    const bool adds = kRowStep == 1 && job_.output.add_to_stream && thread < count_;
    const Bf16Bits residual = adds ? __ldcg(job_.output.stream + expert_row(thread)) : 0;
    if (kRouted && has_row) terms.load(job_.weights, matrix_row(control_.choices[slot + own_slot_].expert, row));
    const float input_scale = Recipe::kSumScale * unscale * inverse_rms();

    multiply(warp);
    meet<kStreamThreads>();
    float* partials = reinterpret_cast<float*>(shared_ + plan_.partials_offset) + thread * plan_.warps_across;
    float value = has_row ? fmaf(sum_of(partials) * input_scale, terms.scale, bf16_to_float(terms.bias)) : 0;
    if constexpr (kRowStep == 2) {
      const float up = __shfl_down_sync(kAllLanes, value, 1);
      if (has_row && row % 2 == 0) {
        job_.output.store((own_slot_ * plan_.shape.rows + expert_row(row)) / 2, activate(job_.activation, value, up));
      }
      return;
    }
    if constexpr (R == Role::kRoutedDown) {
      if (has_row) *partials = value * control_.choices[slot].weight;
      meet<kStreamThreads>();
      value = 0;
      for (int i = 0; thread < count_ && i < summed_slots(); ++i)
        value += partials[i * plan_.most_rows * plan_.warps_across];
    }
    if (thread < count_)
      VectorOutput{job_.output.values, job_.output.stream}.store(expert_row(thread), value + bf16_to_float(residual));
  }

 private:
  static constexpr bool kRouted = R == Role::kRoutedGateUp || R == Role::kRoutedDown;
  static constexpr int kRowStep = R == Role::kGateUp || R == Role::kRoutedGateUp ? 2 : 1;

  struct RowTerms {
    float scale = 1;
    Bf16Bits bias = 0;

    __device__ void load(const Weights& weights, int64_t row) {
      if (weights.row_scales != nullptr) scale = weights.row_scales[row];
      if (weights.bias != nullptr) bias = weights.bias[row];
    }
  };

  __device__ int summed_slots() const { return R == Role::kRoutedDown ? plan_.shape.summed_slots : 1; }
  __device__ bool is_normed() const { return R != Role::kRoutedDown && job_.inputs.norm_gain != nullptr; }
  __device__ int64_t matrix_row(int expert, int row) const {
    return int64_t{expert} * plan_.shape.rows + expert_row(row);
  }

  /// Whole tiles are dealt out in turns, so that all blocks read from one stretch of memory; the rest evenly.
  __device__ int expert_row(int row) const {
    const int in_tile = row & (plan_.tile_rows - 1);
    return row < dealt_rows_ ? (row - in_tile) * blocks_ + index_ * plan_.tile_rows + in_tile : rest_offset_ + row;
  }

  __device__ volatile uint32_t* own_flag() const {
    uint32_t multiprocessor = 0;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(multiprocessor));
    return job_.fetching + multiprocessor % kFetchingFlags * kFlagSpacing;
  }

  /// Lane s has slot s's expert.
  __device__ void fetch_tiles(int own_expert) const {
    RingPlace next;
    RingPlace oldest;
    int fetched = 0;
    int in_flight = 0;
#pragma unroll 1
    for (int slot = 0; slot < summed_slots(); ++slot) {
      const int expert = kRouted ? __shfl_sync(kAllLanes, own_expert, slot + own_slot_) : 0;
      const auto tile_at = [&](int row) {
        return static_cast<const uint8_t*>(job_.weights.data) + matrix_row(expert, row) * plan_.layout.bytes;
      };
      const auto rows_at = [&](int row) { return min(plan_.tile_rows, count_ - row); };
#pragma unroll 1
      for (int row = 0; row < count_; row += plan_.tile_rows) {
#pragma unroll 1
        for (int offset = 0; offset < plan_.layout.bytes; offset += plan_.chunk_bytes, ++fetched) {
          const bool early = fetched < plan_.stages;
          if (in_flight < (early && R != Role::kRoutedGateUp ? plan_.early_in_flight : plan_.in_flight)) {
            ++in_flight;
          } else {
            await_barrier(shared_address(control_.full + oldest.stage), oldest.parity);
            oldest.advance(plan_.stages);
          }
          if (const int ahead = row + (offset > 0 ? plan_.tile_rows : 0); fetched == plan_.stages && ahead < count_) {
            prefetch_tile(tile_at(ahead), min(kPrefetchBytes, rows_at(ahead) * plan_.layout.bytes));
          }
          if (!early) await_barrier(shared_address(control_.empty + next.stage), next.parity ^ 1);
          fetch_chunk(next.stage, tile_at(row), rows_at(row), offset);
          next.advance(plan_.stages);
        }
      }
    }
  }

  __device__ void fetch_chunk(int stage, const uint8_t* tile, int rows, int offset) const {
    const int row_bytes = plan_.layout.bytes;
    const bool whole_rows = plan_.chunks == 1;
    fetch_rows(shared_address(control_.full + stage),
               {shared_address(shared_ + stage * plan_.stage_bytes), plan_.pitch, tile + offset, row_bytes,
                whole_rows ? 1 : rows, whole_rows ? rows * row_bytes : min(plan_.chunk_bytes, row_bytes - offset)},
               threadIdx.x);
  }

  /// Where a slot's inputs for columns 8 * quad on lie: shuffled within each 128 bytes, so that a warp reads from
  /// different banks. Any wider shuffle would break the copies up.
  __device__ uint4* staged(int slot, unsigned quad) const {
    return reinterpret_cast<uint4*>(shared_ + plan_.inputs_offset) + slot * plan_.slot_input_quads +
           (quad ^ (quad / 8 % Recipe::kParts));
  }

  /// Loads `Batch` quads at a time. Leaves each warp's sum of squares and largest size in `control_`.
  template <int Batch, bool Normed>
  __device__ void stage_inputs(int warp, int thread, float scale) const {
    const int row_quads = plan_.shape.cols / 8;
    float squares = 0;
    uint32_t largest = 0;
#pragma unroll 1
    for (int first = thread; first - thread < plan_.input_quads; first += Batch * kStreamThreads) {
      uint4 values[Batch];
      uint4 gains[Batch];
#pragma unroll
      for (int i = 0; Normed && i < Batch; ++i) {
        gains[i] =
            reinterpret_cast<const uint4*>(job_.inputs.norm_gain)[min(first + i * kStreamThreads, row_quads - 1)];
      }
      wait_for_earlier_kernels();
      let_next_kernel_start();
      if (thread == 0) control_.has_waited = 1;
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        const int place = first + i * kStreamThreads;
        const int slot = R == Role::kRoutedDown ? __umulhi(place, plan_.inverse_slot_quads) : 0;
        const int quad = place - slot * plan_.slot_input_quads;
        const bool present = place < plan_.input_quads && quad < row_quads;
        values[i] =
            present ? __ldcg(reinterpret_cast<const uint4*>(job_.inputs.values) + slot * row_quads + quad) : uint4{};
      }
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        if (first + i * kStreamThreads >= plan_.input_quads) break;
        if (Normed) squares += apply_gains(values[i], gains[i]);
        if (Recipe::kHalfInputs) largest = larger_sizes(largest, values[i]);
        staged(0, first)[i * kStreamThreads] = Recipe::kHalfInputs ? to_halves(values[i], scale) : values[i];
      }
    }
    if (Normed) control_.squares[warp] = warp_sum(squares);
    if (Recipe::kHalfInputs) control_.sizes[warp] = warp_largest_size(largest);
  }

  __device__ static uint4 to_halves(const uint4& values, float scale) {
    const auto convert = [&](uint32_t pair) {
      return bits_as<uint32_t>(
          __floats2half2_rn(Bf16::lane_weight(&pair, 0) * scale, Bf16::lane_weight(&pair, 1) * scale));
    };
    return {convert(values.x), convert(values.y), convert(values.z), convert(values.w)};
  }

  /// FP16 holds BF16 inputs exactly, or all that matter, if the largest is in [2^-8, 2^15). Where it is not, they are
  /// staged again under a power of two. Returns what undoes that.
  __device__ float take_inputs(int warp, int thread) const {
    if (is_normed()) {
      stage_inputs<2, true>(warp, thread, 1);
    } else if (kRowStep == 2 || plan_.input_quads <= 2 * kStreamThreads) {
      stage_inputs<2, false>(warp, thread, 1);
    } else {
      stage_inputs<7, false>(warp, thread, 1);
    }
    meet<kRouted ? kThreads : kStreamThreads>();
    if (!Recipe::kHalfInputs) return 1;
    const uint32_t exponent = __reduce_max_sync(kAllLanes, control_.sizes[threadIdx.x % kStreamWarps]) >> 23;
    if (exponent >= 127 - 8 && exponent < 127 + 15) return 1;
    const float unscale = __uint_as_float(max(exponent, 1U) << 23);
    meet<kStreamThreads>();
    if (is_normed()) {
      stage_inputs<1, true>(warp, thread, __frcp_rn(unscale));
    } else {
      stage_inputs<1, false>(warp, thread, __frcp_rn(unscale));
    }
    meet<kStreamThreads>();
    return unscale;
  }

  __device__ float inverse_rms() const {
    if (!is_normed()) return 1;
    float squares = 0;
#pragma unroll
    for (const float part : control_.squares) squares += part;
    return rsqrtf(__fdividef(squares, static_cast<float>(plan_.shape.cols)) + job_.inputs.norm_epsilon);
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
    const uint32_t ring = in_a_register(shared_address(shared_) + min(own_row, plan_.most_rows - 1) * plan_.pitch);
    const uint32_t full = in_a_register(shared_address(control_.full));
    float* partials = reinterpret_cast<float*>(shared_ + plan_.partials_offset) + across;
    RingPlace place;
#pragma unroll 1
    for (int slot = 0; slot < summed_slots(); ++slot) {
      const uint32_t inputs = in_a_register(shared_address(staged(slot, 0)) + first_piece * kPieceInputBytes);
#pragma unroll 1
      for (int tile_row = 0; tile_row < count_; tile_row += plan_.tile_rows) {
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
          // No fence: the last `mma` has had every load from the stage.
          __syncwarp();
          if (threadIdx.x == 0) arrive_at_barrier(barrier + offsetof(Control, empty));
          place.advance(plan_.stages);
        }
        if (threadIdx.x % 4 == 0 && tile_row + own_row < count_) {
          partials[(slot * plan_.most_rows + tile_row + own_row) * plan_.warps_across] =
              (sums[0][0] + sums[1][0]) + (sums[0][3] + sums[1][3]);
        }
      }
    }
  }

  const Job& job_;
  const StreamPlan& plan_;
  uint8_t* shared_;
  Control& control_;
  int own_slot_;
  int index_;  // among the blocks of that slot
  int blocks_;
  int dealt_rows_;
  int rest_offset_;
  int count_;
};

// Few enough registers to share a multiprocessor with any neighbour.
template <class Recipe, Role R>
__global__ void __launch_bounds__(kThreads, 3) one_token_kernel(const __grid_constant__ Job job) {
  extern __shared__ __align__(128) uint8_t shared[];
  __shared__ Control control;
  // Through a shuffle, so that the compiler knows it to be the same across the warp.
  const int warp = __shfl_sync(kAllLanes, threadIdx.y, 0);
  if (warp == kStreamWarps && threadIdx.x < job.plan.stages) {
    init_barrier(shared_address(control.full + threadIdx.x), kFetchArrivals);
    init_barrier(shared_address(control.empty + threadIdx.x), kStreamWarps);
    fence_before_bulk_copies();
    control.has_waited = 0;
  }
  __syncthreads();
  const Block<Recipe, R> block(job, shared, control);
  if (warp == kStreamWarps) {
    block.fetch();
  } else {
    block.compute(warp);
  }
}

/// Empty if the kernel cannot take the job.
template <Role R>
Launch prepare_job(Gpu& gpu, Job job) {
  const int slots = job.router.top_k;
  const std::optional<StreamPlan> plan =
      plan_stream({job.weights.format, static_cast<int>(job.weights.rows / job.router.experts), job.weights.cols,
                   R == Role::kGateUp || R == Role::kRoutedGateUp ? 2 : 1, R == Role::kRoutedDown ? slots : 1,
                   R == Role::kRoutedGateUp ? slots : 1},
                  gpu.limits());
  if (!plan || job.inputs.tokens > 1 || job.inputs.in_fp8) return {};
  job.plan = *plan;
  job.fetching = gpu.fetching_flags();
  const Grid grid{dim3(plan->blocks), dim3(kWarpLanes, kStreamWarps + 1), plan->shared_bytes};
  return visit_recipe<Fp8HalfRecipe>(job.weights.format, [&](auto recipe) {
    return kernel_launch(gpu, one_token_kernel<decltype(recipe), R>, grid, job);
  });
}

}  // namespace

Launch prepare_one_token(Gpu& gpu, const Project& op) {
  return prepare_job<Role::kPlain>(gpu, {{}, op.weights, op.inputs, op.output});
}

Launch prepare_one_token(Gpu& gpu, const FeedForward& op) {
  const Job gate_up{{}, op.gate_up, op.inputs, {nullptr, op.activations}, op.router, op.activation};
  const Job down{{}, op.down, {op.activations}, op.output, op.router};
  const bool routed = op.router.logits != nullptr;
  const Launch first =
      routed ? prepare_job<Role::kRoutedGateUp>(gpu, gate_up) : prepare_job<Role::kGateUp>(gpu, gate_up);
  const Launch second = routed ? prepare_job<Role::kRoutedDown>(gpu, down) : prepare_job<Role::kPlain>(gpu, down);
  return first && second ? in_sequence({first, second}) : Launch();
}

}  // namespace rankbench::cuda
