#pragma once

namespace rankbench {

/// nccl-tests' definition: in an all-reduce each rank sends and receives 2 (n - 1) / n of the buffer.
constexpr double all_reduce_bus_bandwidth(double algorithm_bandwidth, int ranks) {
  return algorithm_bandwidth * 2 * (ranks - 1) / ranks;
}

}  // namespace rankbench
