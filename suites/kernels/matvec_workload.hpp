#pragma once

#include "suites/runner/suite.hpp"

namespace rankbench {

/// Our own kernel on f32 activations.
std::unique_ptr<Workload> matvec_workload(Format format, MatrixShape shape, int tokens, const Bench& bench);

}  // namespace rankbench
