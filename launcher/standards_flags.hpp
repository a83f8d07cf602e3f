// --criteria and --baseline, which `accept` and `judge` share.
#pragma once

#include <span>

#include "acceptance/baseline.hpp"
#include "launcher/flags.hpp"

namespace rankbench {

std::vector<FlagSpec> standards_flags();

/// `recorded` stands in for --criteria, if it has a name.
acceptance::Standards read_standards(const Flags& flags, const std::vector<std::string>& known_cases,
                                     const acceptance::SettingsFile& recorded = {});

/// The cases of these runs and their plans; and those with every case of the suites.
std::vector<std::string> cases_in(std::span<const Run> runs);
std::vector<std::string> known_cases(std::span<const Run> runs);

/// Those of the last run that had its own.
acceptance::SettingsFile recorded_criteria(std::span<const Run> runs);
acceptance::Standards recorded_standards(std::span<const Run> runs);

}  // namespace rankbench
