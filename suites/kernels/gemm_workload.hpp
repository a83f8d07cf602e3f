#pragma once

#include "suites/runner/digest_repeats.hpp"
#include "suites/runner/suite.hpp"

namespace rankbench {

/// Up to here a GEMM's time goes to reading its weights.
constexpr int kMostMemoryBoundTokens = 16;

/// M tokens times N x K weights, both in `format` (FP8 or BF16), through the device's BLAS.
std::unique_ptr<Workload> gemm_workload(Format format, int m, int n, int k, const Bench& bench);

/// The same for the parameters `format`, `m`, `n` and `k`, with the same bits on every device of a model.
Computation repeatable_gemm(const Params& params, const Bench& bench);

}  // namespace rankbench
