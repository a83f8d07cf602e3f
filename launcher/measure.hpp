#pragma once

#include "launcher/job.hpp"

namespace rankbench {

/// The whole of a measuring command: plans, runs, saves and reports. `only_suites` overrides --suite.
int measure(const Job& job, const std::vector<std::string>& only_suites = {});

}  // namespace rankbench
