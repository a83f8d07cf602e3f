#pragma once

#include "launcher/job.hpp"

namespace rankbench {

/// The whole of a measuring command: plans, runs, saves and reports. `only_suite` overrides --suite.
int measure(const Job& job, const std::optional<std::string>& only_suite);

}  // namespace rankbench
