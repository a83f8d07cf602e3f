// Keeps the one-token matrices on either side of a small kernel to one block an SM. If the small kernel leaves SMs
// empty, the next puts two blocks on some and none on others. Every later kernel inherits that, and a doubled SM ends
// up to a fifth late. So its grid is padded with placeholders: blocks that only take half an SM, as all of its do.
#pragma once

#include <algorithm>
#include <utility>

#include "kernels/device/kernel_launch.cuh"

namespace rankbench::cuda {

class Placeholders {
 public:
  /// Pads a grid of one row of blocks, unless it has more than one for each SM.
  static Placeholders pad(Grid& grid, const GpuLimits& limits, int static_bytes) {
    Placeholders placeholders;
    if (grid.blocks.y * grid.blocks.z > 1 || static_cast<int>(grid.blocks.x) > limits.multiprocessors)
      return placeholders;
    placeholders.first_ = std::exchange(grid.blocks.x, limits.multiprocessors);
    grid.shared_bytes = std::max(grid.shared_bytes, half_multiprocessor(limits, static_bytes));
    return placeholders;
  }

  /// For the start of the kernel; true in a placeholder, which must return. The next kernel is released at once, so
  /// that each of its blocks takes the place of one of the previous kernel's as that ends.
  __device__ bool hold_place() const {
    if (first_ == 0) return false;
    let_next_kernel_start();
    if (blockIdx.x < first_) return false;
    wait_for_earlier_kernels();
    return true;
  }

 private:
  unsigned first_ = 0;  // 0 if the grid is not padded
};

}  // namespace rankbench::cuda
