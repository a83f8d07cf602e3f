// One GPU's stream, and owners for CUDA's handles. C++17.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <memory>
#include <vector>

#include "kernels/cuda/gpu_limits.hpp"
#include "kernels/launch.hpp"

namespace rankbench::cuda {

/// Throws OutOfMemory or DeviceError, naming what was being done.
void check(cudaError_t status, const char* action);

std::shared_ptr<void> allocate_device(int64_t bytes);
std::shared_ptr<void> allocate_pinned(int64_t bytes);

constexpr int kFetchingFlags = 256;
constexpr int kFlagSpacing = 32;  // words: a cache line each

class GemmPlanner;

class Gpu {
 public:
  explicit Gpu(int index);

  [[nodiscard]] const GpuLimits& limits() const { return limits_; }

  /// The stream for one of our kernels, and whether that kernel may start while the work before it still runs.
  struct KernelSlot {
    cudaStream_t stream;
    bool may_overlap;
  };
  KernelSlot next_kernel() {
    const bool may_overlap = after_own_kernel_;
    const KernelSlot slot{stream(), may_overlap};
    after_own_kernel_ = true;
    return slot;
  }

  /// The stream for anything else. The next kernel waits for it in full.
  cudaStream_t stream() {
    after_own_kernel_ = false;
    has_queued_work_.store(true, std::memory_order_relaxed);
    return stream_.get();
  }

  std::shared_ptr<void> allocate_filled(int64_t bytes, uint8_t byte);

  /// Memory that every operation shares, and so may use only between its first and its last kernel.
  std::shared_ptr<void> scratch(int64_t bytes);

  /// kFetchingFlags words, kFlagSpacing apart and zero between kernels: see one_token_fetch.cuh.
  uint32_t* fetching_flags();

  GemmPlanner& gemm();

  void synchronize();
  [[nodiscard]] bool has_queued_work() const { return has_queued_work_; }
  Launch record(const std::vector<Launch>& launches);
  std::vector<double> time(int count, const Launch& untimed, const Launch& timed, const Launch& before = {},
                           const Launch& afterwards = {});

 private:
  GpuLimits limits_;
  std::shared_ptr<CUstream_st> stream_;
  bool after_own_kernel_ = false;
  std::atomic<bool> has_queued_work_ = false;
  std::weak_ptr<void> scratch_;
  int64_t scratch_bytes_ = 0;
  std::shared_ptr<void> fetching_flags_;
  std::shared_ptr<GemmPlanner> gemm_;
};

}  // namespace rankbench::cuda
