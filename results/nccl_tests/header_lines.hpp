// The '#' lines above nccl-tests' table.
#pragma once

#include "results/nccl_tests/log_line.hpp"
#include "results/nccl_tests/sweep.hpp"

namespace rankbench::nccl_tests {

/// The whole number that follows the first `key`, which is in lower case.
std::optional<int64_t> number_after(Words words, std::string_view key);

/// "nccl-tests version 2.17.6 nccl-headers=22807 nccl-library=22807"
Labels read_versions(Words words);

/// "nThread 1 nGpus 1 minBytes 8 maxBytes 1024 step: 2(factor) warmup iters: 5 iters: 20 validation: 1"
Settings read_settings(Words words);

/// "Rank 0 Group 0 Pid 25 on node1 device 0 [0000:1b:00] NVIDIA H200"; older lines have no group.
std::optional<RankLine> read_rank_line(Words words);

}  // namespace rankbench::nccl_tests
