// One GPU's stream, and owners for CUDA's handles. C++17.
#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "kernels/device/device.hpp"
#include "kernels/device/gpu_limits.hpp"

namespace rankbench::cuda {

/// Throws OutOfMemory or DeviceError, naming what was being done.
void check(cudaError_t status, const char* action);

std::shared_ptr<void> allocate_device(int64_t bytes);

constexpr int kFetchingFlags = 256;
constexpr int kFlagSpacing = 32;  // words: a cache line each

struct ClockReading {
  uint64_t nanoseconds;
  long long cycles;
  int is_taken;
};
constexpr int kClockedSms = 256;
/// Into zeroed memory, by SM. One that gets no block has no reading.
Launch prepare_clock_reading(Gpu& gpu, ClockReading* by_sm);
/// The architecture whose code the present GPU runs of ours, as in 90.
int architecture_of_kernels();
/// Whether that code is sm_90a's, the only one with `wgmma`.
bool kernels_have_wgmma();
/// It must be the present one.
DeviceInfo describe_gpu(int index);

class GemmPlanner;

class Gpu final : public Device {
 public:
  Gpu(int index, Kernels kernels);

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  [[nodiscard]] int64_t free_bytes() const override;
  std::shared_ptr<void> allocate(int64_t bytes, MemoryKind kind) override;
  void copy(void* to, const void* from, int64_t bytes) override;
  void fill(void* to, uint8_t byte, int64_t bytes) override;
  Gpu* gpu() override { return this; }
  Launch record(std::vector<Launch> launches) override;
  void bind_thread() const override { cudaSetDevice(info_.index); }
  std::vector<double> time(int count, const Launch& untimed, const Launch& timed) override;
  void synchronize() override;
  [[nodiscard]] bool has_queued_work() const override { return has_queued_work_; }
  [[nodiscard]] std::optional<double> clock_hz() const override;

  [[nodiscard]] const GpuLimits& limits() const { return limits_; }
  [[nodiscard]] bool uses_wgmma() const { return allows_wgmma_ && kernels_have_wgmma(); }

  /// Code built from sm_80 PTX has neither PDL's wait nor bulk copies, even on a GPU that has them.
  bool is_built_for_hopper(const void* kernel) { return loaded(kernel).compiled.ptxVersion >= 90; }
  /// Calls the driver only for what has changed, since a serving loop prepares launches while the GPU waits.
  void set_up_kernel(const void* kernel, bool has_dynamic_shared_memory, int carveout);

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

  Stream stream() override {
    after_own_kernel_ = false;
    has_queued_work_.store(true, std::memory_order_relaxed);
    return stream_.get();
  }

  std::shared_ptr<void> allocate_filled(int64_t bytes, uint8_t byte);

  /// Memory that every operation shares, and so may use only between its first and its last kernel.
  std::shared_ptr<void> scratch(int64_t bytes);

  /// kFetchingFlags words, kFlagSpacing apart and zero between kernels: see fetching_flag.cuh.
  uint32_t* fetching_flags();

  GemmPlanner& gemm();

 private:
  struct LoadedKernel {
    cudaFuncAttributes compiled{};
    bool has_all_shared_memory = false;
    std::optional<int> carveout;
  };

  LoadedKernel& loaded(const void* kernel);

  DeviceInfo info_;
  GpuLimits limits_;
  bool allows_wgmma_;
  std::shared_ptr<CUstream_st> stream_;
  bool after_own_kernel_ = false;
  std::atomic<bool> has_queued_work_ = false;
  std::weak_ptr<void> scratch_;
  int64_t scratch_bytes_ = 0;
  std::shared_ptr<void> fetching_flags_;
  std::map<const void*, LoadedKernel> kernels_;
  std::shared_ptr<GemmPlanner> gemm_;
  std::shared_ptr<ClockReading> clocks_;  // those before the last samples, then those after
};

}  // namespace rankbench::cuda
