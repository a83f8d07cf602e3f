// The `gemm` suite's f32 cases, which compare a CPU's libraries.
#pragma once

#include "suites/runner/suite.hpp"

namespace rankbench {

/// For CPUs: each shape by each chosen provider. Throws UsageError for a provider that is not linked.
std::vector<Case> f32_gemm_cases(const RunOptions& options);

std::unique_ptr<Workload> f32_gemm_workload(const Case& item, const Bench& bench);

}  // namespace rankbench
