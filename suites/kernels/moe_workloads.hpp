#pragma once

#include "suites/runner/suite.hpp"

namespace rankbench {

/// One token through its experts, with the routing given.
std::unique_ptr<Workload> experts_workload(MoeFormats formats, MoeShape shape, MlpStages stages, const Bench& bench);

/// The shape's width plays no part.
std::unique_ptr<Workload> router_workload(MoeShape shape, const Bench& bench);

}  // namespace rankbench
