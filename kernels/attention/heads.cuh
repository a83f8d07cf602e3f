// What decode and prompt attention share: norming and rotating one head, and the sizes that they are built for.
#pragma once

#include <string>

#include "core/errors.hpp"
#include "kernels/attention/attention.hpp"
#include "kernels/device/async_copies.cuh"
#include "kernels/linear/piece_math.cuh"
#include "kernels/moe/moe.hpp"

namespace rankbench::cuda {

constexpr int kHeadLanes = 16;
constexpr float kNoScore = -1e30F;  // finite, so that seeing nothing gives exp(0) * 0 and not NaN
constexpr float kLog2OfE = 1.44269504F;

/// exp2f without its care for subnormal results, which are no weight at all.
__device__ __forceinline__ float two_to_the(float power) {
  float result = 0;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(power));
  return result;
}

/// Over the half of a warp that holds one head.
__device__ __forceinline__ float head_sum(float value) {
#pragma unroll
  for (int distance = kHeadLanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

/// Over the four lanes that hold one row of an `mma`'s sums.
__device__ __forceinline__ float quad_max(float value) {
  value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, 1));
  return fmaxf(value, __shfl_xor_sync(kAllLanes, value, 2));
}

__device__ __forceinline__ void rotate_pair(float& first, float& second, float cos, float sin) {
  const float turned = first * cos - second * sin;
  second = second * cos + first * sin;
  first = turned;
}

/// Two outputs in BF16. `gates` is optional.
__device__ __forceinline__ uint32_t gate_pair(float low, float high, const Bf16Bits* gates) {
  if (gates == nullptr) return round_to_bf16_pair(low, high);
  const uint32_t word = *reinterpret_cast<const uint32_t*>(gates);
  return round_to_bf16_pair(gated<true>(low, Bf16::lane_weight(&word, 0)),
                            gated<true>(high, Bf16::lane_weight(&word, 1)));
}

/// One lane's share of a head: every 16th element, so that both of each rotated pair are its own.
template <int Dim>
struct HeadShare {
  static constexpr int kCount = Dim / kHeadLanes;

  float values[kCount];

  __device__ static int element(int i) { return i * kHeadLanes + threadIdx.x % kHeadLanes; }

  __device__ explicit HeadShare(const Bf16Bits* head) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) values[i] = bf16_to_float(__ldcg(head + element(i)));
  }

  /// The whole warp calls these together. `gain` is optional.
  __device__ float inverse_rms(float epsilon) const { return rsqrtf(dot(*this) * (1.0F / Dim) + epsilon); }

  __device__ void turn(const Bf16Bits* gain, float epsilon, const float* angles, float factor = 1) {
    if (gain != nullptr) {
      const float scale = inverse_rms(epsilon);
#pragma unroll
      for (int i = 0; i < kCount; ++i) values[i] *= scale * bf16_to_float(gain[element(i)]);
    }
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i)
      rotate_pair(values[i], values[kCount / 2 + i], angles[element(i)], angles[element(kCount / 2 + i)]);
    scale_and_round(factor);
  }

  __device__ void scale_and_round(float factor) {
#pragma unroll
    for (float& value : values) value = __bfloat162float(__float2bfloat16_rn(value * factor));
  }

  __device__ float dot(const HeadShare& other) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) sum = fmaf(values[i], other.values[i], sum);
    return head_sum(sum);
  }

  __device__ void store(Bf16Bits* head) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) head[element(i)] = __bfloat16_as_ushort(__float2bfloat16_rn(values[i]));
  }

  __device__ void encode(const KvCache& cache) {
    if (!cache.in_fp8) return;
#pragma unroll
    for (float& value : values) value = cache.encode(value);
  }

  /// After `encode`.
  __device__ void store(const KvCache& cache, int64_t offset) const {
    if (!cache.in_fp8) return store(static_cast<Bf16Bits*>(cache.codes) + offset);
#pragma unroll
    for (int i = 0; i < kCount; ++i) cache.store(offset + element(i), values[i]);
  }
};

/// Calls `visitor` with the size as a std::integral_constant.
template <int Dim = 32, class Visitor>
Launch visit_head_size(int size, const Visitor& visitor) {
  if (size == Dim) return visitor(std::integral_constant<int, Dim>{});
  if constexpr (Dim < 512) {
    return visit_head_size<(Dim < 128 ? Dim + 32 : 2 * Dim)>(size, visitor);
  } else {
    throw Unsupported("GPU attention takes heads of size 32, 64, 96, 128, 256 or 512, not " + std::to_string(size));
  }
}

}  // namespace rankbench::cuda
