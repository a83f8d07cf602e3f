// One GPU's stream, and owners for CUDA's handles. C++17.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <vector>

#include "kernels/cuda/gpu_limits.hpp"
#include "kernels/launch.hpp"

namespace rankbench::cuda {

/// Throws OutOfMemory or DeviceError, naming what was being done.
void check(cudaError_t status, const char* action);

std::shared_ptr<void> allocate_device(int64_t bytes);
std::shared_ptr<void> allocate_pinned(int64_t bytes);

class Gpu {
 public:
  explicit Gpu(int index);

  [[nodiscard]] const GpuLimits& limits() const { return limits_; }

  /// The stream for one of our kernels, and whether that kernel may start while the work before it still runs.
  struct KernelSlot {
    cudaStream_t stream;
    bool may_overlap;
  };
  KernelSlot next_kernel() { return {stream_.get(), std::exchange(after_own_kernel_, true)}; }

  /// The stream for anything else. The next kernel waits for it in full.
  cudaStream_t stream() {
    after_own_kernel_ = false;
    return stream_.get();
  }

  void synchronize();
  Launch record(const std::vector<Launch>& launches);
  std::vector<double> time(int count, const Launch& untimed, const Launch& timed, const Launch& afterwards = {});

 private:
  GpuLimits limits_;
  std::shared_ptr<CUstream_st> stream_;
  bool after_own_kernel_ = false;
};

}  // namespace rankbench::cuda
