// One token times normal weights that were encoded in a format. Both give the format's size and error as metrics.
#pragma once

#include "suites/runner/suite.hpp"

namespace rankbench {

/// Our own kernel, on the packed weights.
std::unique_ptr<Workload> packed_workload(Format format, MatrixShape shape, const Bench& bench);

/// Unpacks the whole matrix, unless it already is in the library's type, and has the device's BLAS multiply it.
std::unique_ptr<Workload> unpacking_workload(Format format, MatrixShape shape, const Bench& bench);

}  // namespace rankbench
