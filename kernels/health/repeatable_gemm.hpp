#pragma once

#include "kernels/device.hpp"

namespace rankbench::health {

/// A GEMM whose bits depend only on its inputs, the device's model and the library's version: no timing chooses its
/// algorithm, and no thread count its order of additions.
Launch prepare_repeatable(Device& device, const Gemm& op);

}  // namespace rankbench::health
