#pragma once

#include <string>

#include "results/schema/verdict.hpp"

namespace rankbench {

/// The first screen: the status, each finding with a command that reproduces it, and the hosts to exclude. Long lists
/// are cut short, all but that of the hosts.
std::string render_verdict(const Verdict& verdict);

/// Its pieces, which other reports use too.
std::string verdict_headline(const Verdict& verdict);
std::string render_finding(const Finding& finding);
std::string describe_part(const Finding& finding);
std::string describe_evidence(const Finding& finding);
std::string format_value(double value, const std::string& unit);
std::vector<std::string> describe_cleared(const Verdict& verdict);
std::string exclude_command(const Verdict& verdict);
constexpr const char* kToResume = "To go on without the hosts that ended the run";
constexpr const char* kNoneToExclude = "No node explains this, so there is none to exclude.";

/// "n1, n2, n3 and 4 more".
std::string list_some(const std::vector<std::string>& names, size_t most = 4);

}  // namespace rankbench
