#include "kernels/health/repeatable_gemm.hpp"

#include <algorithm>

#include "kernels/backends.hpp"
#include "kernels/cpu/threads.hpp"
#include "kernels/health/on_gpu.hpp"

namespace rankbench::health {

Launch prepare_repeatable(Device& device, const Gemm& op) {
  if (device.info().is_gpu()) return on_gpu::prepare_repeatable(device, op);
  // OpenBLAS picks its kernel by the size of a call, so the calls are the same however many threads share them.
  constexpr int kSliceTokens = 32;
  const std::shared_ptr<Device> one_thread = open_cpu(1);
  std::vector<Launch> slices;
  for (int first = 0; first < op.m; first += kSliceTokens) {
    Gemm slice = op;
    slice.m = std::min(kSliceTokens, op.m - first);
    slice.input = static_cast<const uint8_t*>(op.input) + first * op.format.row_bytes(op.k);
    slice.out = op.out + int64_t{first} * op.n;
    slices.push_back(one_thread->prepare(slice));
  }
  return keeping(one_thread, [slices, threads = device.info().processors] {
    cpu::in_parallel(threads, std::ssize(slices), [&](cpu::Range part) {
      for (int64_t slice = part.begin; slice < part.end; ++slice) slices[slice]();
    });
  });
}

}  // namespace rankbench::health
