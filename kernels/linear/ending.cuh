// From a multiplication's sums to its Ending, for four neighbouring rows of one token. Where a matrix's rows are no
// multiple of four, those past the end are meaningless and are not stored.
#pragma once

#include "kernels/linear/piece_math.cuh"
#include "kernels/linear/token_kernels.hpp"

namespace rankbench::cuda {

constexpr int kRowsEach = 4;

__device__ __forceinline__ float4 widen_four(uint2 bits) {
  const uint32_t words[] = {bits.x, bits.y};
  return {Bf16::lane_weight(words, 0), Bf16::lane_weight(words, 1), Bf16::lane_weight(words, 2),
          Bf16::lane_weight(words, 3)};
}

__device__ __forceinline__ float4 widen_four(float4 values) { return values; }

__device__ __forceinline__ uint2 round_four(float4 values) {
  return {round_to_bf16_pair(values.x, values.y), round_to_bf16_pair(values.z, values.w)};
}

__device__ __forceinline__ float4 operator+(float4 first, float4 second) {
  return {first.x + second.x, first.y + second.y, first.z + second.z, first.w + second.w};
}

__device__ __forceinline__ uint32_t activate_pairs(Activation activation, float4 values) {
  return round_to_bf16_pair(activate<true>(activation, values.x, values.y),
                            activate<true>(activation, values.z, values.w));
}

/// Rows from `row` on, of a matrix of `rows`. Arrays are [token or expert][row].
struct FourRows {
  int row;
  int rows;

  template <class Four, class T>
  __device__ Four load(const T* array, int64_t index) const {
    const T* first = array + index * rows + row;
    if (rows % kRowsEach == 0) return *reinterpret_cast<const Four*>(first);
    alignas(Four) T values[kRowsEach];
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) values[i] = row + i < rows ? first[i] : T{};
    return *reinterpret_cast<Four*>(values);
  }

  template <class Four, class T>
  __device__ void store(T* array, int64_t index, Four four) const {
    T* first = array + index * rows + row;
    if (rows % kRowsEach == 0) {
      *reinterpret_cast<Four*>(first) = four;
      return;
    }
#pragma unroll
    for (int i = 0; i < kRowsEach; ++i) {
      if (row + i < rows) first[i] = reinterpret_cast<const T*>(&four)[i];
    }
  }

  __device__ uint2 residual(const VectorOutput& output, int token) const {
    return output.add_to_stream ? load<uint2>(output.stream, token) : uint2{};
  }

  __device__ void end(const Ending& ending, int64_t index, float4 values, uint2 its_residual) const {
    if (ending.activations != nullptr) {
      reinterpret_cast<uint32_t*>(ending.activations)[(index * rows + row) / kRowsEach] =
          activate_pairs(ending.activation, values);
    } else if (ending.output.values != nullptr) {
      store(ending.output.values, index, values);
    } else {
      store(ending.output.stream, index, round_four(values + widen_four(its_residual)));
    }
  }
};

/// The scales and biases of four rows.
struct RowTerms {
  float4 scales{1, 1, 1, 1};
  uint2 biases{};

  RowTerms() = default;

  __device__ RowTerms(const Weights& weights, FourRows rows, int expert) {
    if (weights.row_scales != nullptr) scales = rows.load<float4>(weights.row_scales, expert);
    if (weights.bias != nullptr) biases = rows.load<uint2>(weights.bias, expert);
  }

  __device__ float4 apply(float4 sums, float input_scale) const {
    const float4 bias = widen_four(biases);
    return {fmaf(sums.x * input_scale, scales.x, bias.x), fmaf(sums.y * input_scale, scales.y, bias.y),
            fmaf(sums.z * input_scale, scales.z, bias.z), fmaf(sums.w * input_scale, scales.w, bias.w)};
  }
};

}  // namespace rankbench::cuda
