// One thread that spins on the GPU's nanosecond timer: to pass time, or to count processor cycles against it.
#include "kernels/cuda/kernel_launch.cuh"
#include "kernels/cuda/prepare.hpp"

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

__global__ void spin_kernel(uint64_t duration, double* hertz) {
  wait_for_earlier_kernels();
  // The timer may tick only once a microsecond, so start on a tick.
  const uint64_t start = spin_until(nanoseconds() + 1);
  const long long first_cycle = clock64();
  const uint64_t end = spin_until(start + duration);
  if (hertz != nullptr) *hertz = static_cast<double>(clock64() - first_cycle) * 1e9 / static_cast<double>(end - start);
}

}  // namespace

Launch prepare(Gpu& gpu, const Delay& op) {
  return kernel_launch(gpu, spin_kernel, {1, 1}, static_cast<uint64_t>(op.seconds * 1e9),
                       static_cast<double*>(nullptr));
}

Launch prepare_clock_reading(Gpu& gpu, double* hertz) {
  return kernel_launch(gpu, spin_kernel, {1, 1}, uint64_t{50'000}, hertz);
}

}  // namespace rankbench::cuda
