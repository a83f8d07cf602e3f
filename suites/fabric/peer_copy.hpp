#pragma once

#include "suites/runner/suite.hpp"

namespace rankbench {

/// For a team of two: the source's copy engine writes `bytes` into the destination's memory.
std::unique_ptr<Workload> peer_copy(const Params& params, const Bench& bench, Team& team);

}  // namespace rankbench
