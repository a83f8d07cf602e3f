// Bringing the one-token kernel's inputs into shared memory, normed and quantised, in the type that its recipe
// multiplies. This is where its multiplying warps wait for earlier kernels.
#pragma once

#include "kernels/linear/one_token_block.cuh"
#include "kernels/linear/piece_math.cuh"

namespace rankbench::cuda::one_token {

template <class Recipe, Role R>
class Inputs {
 public:
  __device__ explicit Inputs(const Block<R>& block) : block_(block), job_(block.job), plan_(block.plan) {}

  /// Where a slot's inputs for columns 8 * quad on lie: shuffled within each 128 bytes, so that a warp reads from
  /// different banks.
  __device__ uint4* staged(int slot, unsigned quad) const {
    return reinterpret_cast<uint4*>(block_.shared + plan_.inputs_offset) + slot * plan_.slot_input_quads +
           (quad ^ (quad / 8 % Recipe::kParts));
  }

  /// FP16 holds BF16 inputs exactly, or all that matter, if the largest is in [2^-8, 2^15). Where it is not, they are
  /// staged again under a power of two. Returns what undoes that, or the quantisation, for the products of `own_slot`.
  __device__ float take(int warp, int thread, int own_slot) const {
    // Only the first batch's gains are loaded before the wait, and later ones would queue behind the weights.
    const bool are_few = plan_.input_quads <= 2 * kStreamThreads;
    if (is_normed() && are_few) {
      stage_inputs<2, true>(warp, thread, 1);
    } else if (is_normed()) {
      stage_inputs<4, true>(warp, thread, 1);
    } else if (kRowStep<R> == 2 || are_few) {
      stage_inputs<2, false>(warp, thread, 1);
    } else {
      stage_inputs<7, false>(warp, thread, 1);
    }
    meet<kRouted<R> ? kThreads : kStreamThreads>();
    if constexpr (Recipe::kQuantisesInputs) return quantise(thread, own_slot);
    if (!Recipe::kHalfInputs) return 1;
    const uint32_t exponent = __reduce_max_sync(kAllLanes, block_.control.sizes[threadIdx.x % kStreamWarps]) >> 23;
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
    for (const float part : block_.control.squares) squares += part;
    return rsqrtf(__fdividef(squares, static_cast<float>(plan_.shape.cols)) + job_.inputs.norm_epsilon);
  }

 private:
  static constexpr bool kStagesHalves = Recipe::kHalfInputs && !Recipe::kQuantisesInputs;

  __device__ int slot_of(int place) const {
    return R == Role::kRoutedDown ? __umulhi(place, plan_.inverse_slot_quads) : 0;
  }

  /// An FP8 slot is a whole number of half warps' quads, so that each half is within one.
  __device__ void note_slot_size(int slot, uint32_t largest) const {
    constexpr int kHalf = kWarpLanes / 2;
    static_assert(kStepPieces * Recipe::kParts % kHalf == 0 || !Recipe::kQuantisesInputs);
    const uint32_t size =
        __reduce_max_sync(0xFFFFU << (threadIdx.x & kHalf), max(largest & 0xFFFF0000U, largest << 16));
    if (threadIdx.x % kHalf == 0) atomicMax(block_.control.slot_sizes + slot, size);
  }

  /// Each thread rounds the BF16 quads that it staged to E4M3, in place.
  __device__ float quantise(int thread, int own_slot) const {
    const float own_scale = e4m3_scale(block_.control.slot_sizes[own_slot]);
    const Divisor only_scale(own_scale);
#pragma unroll 2
    for (int place = thread; place < plan_.input_quads; place += kStreamThreads) {
      uint4& quad = *staged(0, place);
      const uint2 codes = quantise_quad(
          quad, R == Role::kRoutedDown ? Divisor(e4m3_scale(block_.control.slot_sizes[slot_of(place)])) : only_scale);
      quad = Recipe::decode({codes.x, codes.y}, 0, 0);
    }
    meet<kStreamThreads>();
    return own_scale;
  }

  __device__ bool is_normed() const { return R != Role::kRoutedDown && job_.inputs.norm_gain != nullptr; }

  /// Loads `Batch` quads at a time, which is 1 only when they are staged again. Leaves each warp's sum of squares and
  /// largest size in Control.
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
      if (first == 0 && Batch > 1) arrive_at_barrier(shared_address(&block_.control.waited));
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        const int place = first + i * kStreamThreads;
        const int slot = slot_of(place);
        const int quad = place - slot * plan_.slot_input_quads;
        const bool present = place < plan_.input_quads && quad < row_quads;
        values[i] =
            present ? __ldcg(reinterpret_cast<const uint4*>(job_.inputs.values) + slot * row_quads + quad) : uint4{};
      }
#pragma unroll
      for (int i = 0; i < Batch; ++i) {
        if (first + i * kStreamThreads >= plan_.input_quads) break;
        if (Normed) squares += apply_gains(values[i], gains[i]);
        if (Recipe::kQuantisesInputs && R == Role::kRoutedDown) {
          note_slot_size(slot_of(first + i * kStreamThreads), larger_sizes(0, values[i]));
        } else if (Recipe::kHalfInputs) {
          largest = larger_sizes(largest, values[i]);
        }
        staged(0, first)[i * kStreamThreads] = kStagesHalves ? to_halves(values[i], scale) : values[i];
      }
    }
    if (Normed) block_.control.squares[warp] = warp_sum(squares);
    if (kStagesHalves) block_.control.sizes[warp] = warp_largest_size(largest);
    if (Recipe::kQuantisesInputs && R != Role::kRoutedDown) note_slot_size(0, largest);
  }

  __device__ static uint4 to_halves(const uint4& values, float scale) {
    const auto convert = [&](uint32_t pair) {
      return bits_as<uint32_t>(
          __floats2half2_rn(Bf16::lane_weight(&pair, 0) * scale, Bf16::lane_weight(&pair, 1) * scale));
    };
    return {convert(values.x), convert(values.y), convert(values.z), convert(values.w)};
  }

  const Block<R>& block_;
  const Job& job_;
  const StreamPlan& plan_;
};

}  // namespace rankbench::cuda::one_token
