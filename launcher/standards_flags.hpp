// --criteria and --baseline, which `accept` and `judge` share.
#pragma once

#include "acceptance/baseline.hpp"
#include "launcher/flags.hpp"

namespace rankbench {

std::vector<FlagSpec> standards_flags();

/// `recorded` stands in for --criteria, if it has a name.
acceptance::Standards read_standards(const Flags& flags, const std::vector<std::string>& known_cases,
                                     const acceptance::SettingsFile& recorded = {});

}  // namespace rankbench
