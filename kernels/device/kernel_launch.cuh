// Launching with programmatic dependent launch (PDL): a kernel may start before the one ahead of it has finished.
// Every kernel must therefore call wait_for_earlier_kernels() before it writes anything or reads anything but weights.
#pragma once

#include <cuda_runtime.h>

#include "kernels/device/cuda.hpp"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define RB_WGMMA 1
#else
#define RB_WGMMA 0
#endif

namespace rankbench::cuda {

constexpr int kWarpLanes = 32;
constexpr unsigned kAllLanes = 0xFFFFFFFFU;

__device__ __forceinline__ void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// For a kernel with nothing to prefetch.
__device__ __forceinline__ void begin_kernel() {
  let_next_kernel_start();
  wait_for_earlier_kernels();
}

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

__device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
  for (int distance = kWarpLanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(kAllLanes, value, distance);
  return value;
}

/// Over the four lanes that hold one row of an `mma`'s sums.
__device__ __forceinline__ float quad_sum(float value) {
  value += __shfl_xor_sync(kAllLanes, value, 1);
  return value + __shfl_xor_sync(kAllLanes, value, 2);
}

struct Grid {
  dim3 blocks;
  dim3 threads;
  int shared_bytes = 0;
  int carveout = cudaSharedmemCarveoutMaxShared;  // streaming kernels keep their L1, which holds loads in flight
  bool is_cooperative = false;                    // all blocks are resident at once, and may wait for each other
  unsigned cluster = 1;                           // neighbours in x that can read each other's shared memory
};

template <class... Params, class... Args>
Launch kernel_launch(Gpu& gpu, void (*kernel)(Params...), Grid grid, Args... args) {
  const auto* address = reinterpret_cast<const void*>(kernel);
  gpu.set_up_kernel(address, grid.shared_bytes > 0, grid.carveout);
  const bool waits = gpu.is_built_for_hopper(address);
  return [&gpu, kernel, grid, waits, args...] {
    const Gpu::KernelSlot slot = gpu.next_kernel();
    cudaLaunchAttribute attributes[3]{};
    unsigned count = 0;
    if (waits && slot.may_overlap) {
      attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[count++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (grid.is_cooperative) {
      attributes[count].id = cudaLaunchAttributeCooperative;
      attributes[count++].val.cooperative = 1;
    }
    if (grid.cluster > 1) {
      attributes[count].id = cudaLaunchAttributeClusterDimension;
      attributes[count++].val.clusterDim = {grid.cluster, 1, 1};
    }
    const cudaLaunchConfig_t config{grid.blocks, grid.threads, static_cast<size_t>(grid.shared_bytes),
                                    slot.stream, attributes,   count};
    check(cudaLaunchKernelEx(&config, kernel, args...), "launching a kernel");
  };
}

}  // namespace rankbench::cuda
