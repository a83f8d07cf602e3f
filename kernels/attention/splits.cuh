// How decode attention's splits (decode.cu) pass their results to each other, and how results are merged.
#pragma once

#include "kernels/attention/heads.cuh"

namespace rankbench::cuda::decode_attention {

constexpr uint32_t kUnwritten = 0xFFFFFFFF;  // a NaN that no arithmetic gives

/// Each split's unnormalised result, [block of heads][split][head]. All are kUnwritten between launches.
struct Splits {
  float2* softmax;  // the largest score, and the sum of exp2(score - largest)
  float4* sums;     // head_dim / 4 each
};

__device__ inline void publish(float2* place, float2 value) {
  asm volatile("st.relaxed.gpu.global.v2.f32 [%0], {%1,%2};" ::"l"(place), "f"(value.x), "f"(value.y));
}

__device__ inline void publish(float4* place, float4 value) {
  asm volatile("st.relaxed.gpu.global.v4.f32 [%0], {%1,%2,%3,%4};" ::"l"(place), "f"(value.x), "f"(value.y),
               "f"(value.z), "f"(value.w));
}

__device__ inline float2 peek(const float2* place) {
  float2 value;
  asm volatile("ld.relaxed.gpu.global.v2.f32 {%0,%1}, [%2];" : "=f"(value.x), "=f"(value.y) : "l"(place));
  return value;
}

__device__ inline float4 peek(const float4* place) {
  float4 value;
  asm volatile("ld.relaxed.gpu.global.v4.f32 {%0,%1,%2,%3}, [%4];"
               : "=f"(value.x), "=f"(value.y), "=f"(value.z), "=f"(value.w)
               : "l"(place));
  return value;
}

/// Four columns of one head, over several softmax states.
struct Merged {
  float largest;
  float total = 0;
  float4 sum{};

  __device__ void add(float2 softmax, float4 part) {
    const float share = two_to_the(softmax.x - largest);
    total = fmaf(share, softmax.y, total);
    sum = {fmaf(share, part.x, sum.x), fmaf(share, part.y, sum.y), fmaf(share, part.z, sum.z),
           fmaf(share, part.w, sum.w)};
  }

  /// `gates` is optional.
  __device__ void store(Bf16Bits* out, float value_scale, const Bf16Bits* gates) const {
    const float scale = value_scale * __frcp_rn(total);
    *reinterpret_cast<uint2*>(out) = {gate_pair(sum.x * scale, sum.y * scale, gates),
                                      gate_pair(sum.z * scale, sum.w * scale, gates != nullptr ? gates + 2 : nullptr)};
  }
};

}  // namespace rankbench::cuda::decode_attention
