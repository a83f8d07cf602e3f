#pragma once

namespace rankbench::cuda {

struct GpuLimits {
  int multiprocessors = 0;
  int shared_bytes_per_multiprocessor = 0;
  int shared_bytes_per_block = 0;  // the most that a kernel can opt in to
  int cache_bytes = 0;
  int compute_capability = 0;  // 90 for 9.0
};

}  // namespace rankbench::cuda
