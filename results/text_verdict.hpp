#pragma once

#include <string>

#include "results/verdict.hpp"

namespace rankbench {

/// The first screen: the status, each finding with a command that reproduces it, and the hosts to exclude. Long lists
/// are cut short, all but that of the hosts.
std::string render_verdict(const Verdict& verdict);

/// "n1, n2, n3 and 4 more".
std::string list_some(const std::vector<std::string>& names, size_t most = 4);

}  // namespace rankbench
