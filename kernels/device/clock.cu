// The GPU's nanosecond timer: one thread spins on it to pass time, and one on each SM reads its cycles against it.
#include "kernels/device/kernel_launch.cuh"

namespace rankbench::cuda {
namespace {

__device__ uint64_t nanoseconds() {
  uint64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

__device__ uint64_t spin_until(uint64_t end) {
  uint64_t now = nanoseconds();
  while (now < end) now = nanoseconds();
  return now;
}

__global__ void spin_kernel(uint64_t duration) {
  wait_for_earlier_kernels();
  spin_until(nanoseconds() + duration);
}

/// Each SM counts its own cycles.
__global__ void clock_kernel(ClockReading* by_sm) {
  wait_for_earlier_kernels();
  uint32_t sm = 0;
  asm("mov.u32 %0, %%smid;" : "=r"(sm));
  // The timer may tick only once a microsecond, so read on a tick.
  const uint64_t now = spin_until(nanoseconds() + 1);
  const long long cycles = clock64();
  if (sm < kClockedSms && atomicExch(&by_sm[sm].is_taken, 1) == 0) by_sm[sm] = {now, cycles, 1};
}

/// It never runs: its bound tells the host which code was loaded.
__global__ void __launch_bounds__(RB_WGMMA ? 2 * kWarpLanes : kWarpLanes) wgmma_probe() {}

}  // namespace

Launch prepare(Gpu& gpu, const Delay& op) {
  return kernel_launch(gpu, spin_kernel, {1, 1}, static_cast<uint64_t>(op.seconds * 1e9));
}

int architecture_of_kernels() {
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, spin_kernel), "loading a kernel");
  return compiled.ptxVersion;
}

bool kernels_have_wgmma() {
  cudaFuncAttributes compiled{};
  check(cudaFuncGetAttributes(&compiled, wgmma_probe), "loading a kernel");
  return compiled.maxThreadsPerBlock > kWarpLanes;
}

Launch prepare_clock_reading(Gpu& gpu, ClockReading* by_sm) {
  return kernel_launch(gpu, clock_kernel, {static_cast<unsigned>(gpu.limits().multiprocessors), 1}, by_sm);
}

}  // namespace rankbench::cuda
