// Helpers for code that g++ and nvcc both compile. C++17.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define RB_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define RB_HOST_DEVICE inline
#endif

#ifdef __CUDA_ARCH__
#define RB_UNROLL _Pragma("unroll")
#else
#define RB_UNROLL
#endif

namespace rankbench {

template <class To, class From>
RB_HOST_DEVICE To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <class T>
RB_HOST_DEVICE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
RB_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace rankbench
