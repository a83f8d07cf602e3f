#include "kernels/cuda/gemm.hpp"
#include "kernels/device.hpp"
#include "kernels/health/on_gpu.hpp"

namespace rankbench::health::on_gpu {

Launch prepare_repeatable(Device& device, const Gemm& op) {
  return cuda::GemmPlanner::prepare_untuned_on(op, device.info().index,
                                               [&device] { return static_cast<cudaStream_t>(device.lend_stream()); });
}

}  // namespace rankbench::health::on_gpu
