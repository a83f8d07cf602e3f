// The GPUs of many sweeps as one list of ranks.
#pragma once

#include "results/nccl_tests/sweep.hpp"

namespace rankbench::nccl_tests {

struct GpuList {
  std::vector<RankInfo> ranks;                  // by host, then by place on the host
  std::vector<std::vector<int>> of_each_sweep;  // for each rank line, its index in `ranks`
};

/// A GPU is known by its host, model and bus id, or by its device index where the log has no useful bus id. Its
/// libraries and environment are those of the first sweep that gives any.
GpuList merge_gpus(const std::vector<Sweep>& sweeps);

}  // namespace rankbench::nccl_tests
