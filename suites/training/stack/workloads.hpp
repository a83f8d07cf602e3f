#pragma once

#include "suites/runner/suite.hpp"

namespace rankbench {

std::unique_ptr<Workload> stack_forward_workload(const StackShape& shape, Bench& bench, Team& team);
std::unique_ptr<Workload> stack_training_workload(const StackShape& shape, Bench& bench, Team& team);

}  // namespace rankbench
