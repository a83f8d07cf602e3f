// Operations that few suites need stay out of Device's list. The header of such a one declares
// `cpu::prepare(Cores, op)` and `cuda::prepare(Gpu&, op)`, and these choose between the two.
#pragma once

#include "kernels/config.hpp"
#include "kernels/cpu/prepare.hpp"
#include "kernels/device.hpp"

namespace rankbench {

template <class Op>
auto prepare_on(Device& device, const Op& op) {
#if RANKBENCH_HAS_CUDA
  if (cuda::Gpu* gpu = device.gpu()) return prepare(*gpu, op);
#endif
  return prepare(*device.cores(), op);
}

template <class Op>
void run_on(Device& device, const Op& op) {
  const Launch launch = prepare_on(device, op);
  launch();
  device.synchronize();
}

}  // namespace rankbench
