// The head sizes that the delta net's kernels are built for.
#pragma once

#include <string>

#include "core/errors.hpp"
#include "kernels/delta_net/delta_net.hpp"
#include "kernels/device/kernel_launch.cuh"

namespace rankbench::cuda {

/// Calls `visitor` with the size as a std::integral_constant.
template <class Visitor>
Launch visit_delta_size(int size, const Visitor& visitor) {
  if (size == 32) return visitor(std::integral_constant<int, 32>{});
  if (size == 128) return visitor(std::integral_constant<int, 128>{});
  throw Unsupported("a GPU's delta net takes heads of size 32 or 128, not " + std::to_string(size));
}

}  // namespace rankbench::cuda
