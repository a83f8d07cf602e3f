// Memory is kept busy across the gap between two kernels by the second filling its ring just then. It is launched much
// sooner, as the first passes its wait, because only while the first is on every SM does the second get one block on
// each. It then watches its SM's flag, which the first holds until its last fetch. The flag is only a hint, and is
// ignored once the first has finished.
#pragma once

#include "kernels/device/kernel_launch.cuh"

namespace rankbench::cuda {

/// `flags` are the Gpu's.
__device__ __forceinline__ volatile uint32_t* fetching_flag(uint32_t* flags) {
  uint32_t multiprocessor = 0;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(multiprocessor));
  return flags + multiprocessor % kFetchingFlags * kFlagSpacing;
}

}  // namespace rankbench::cuda
