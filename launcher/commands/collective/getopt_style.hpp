#pragma once

#include "launcher/flags.hpp"

namespace rankbench {

/// Reads arguments as getopt_long does: attached values, abbreviations, and the last of a repeated flag. Returns them
/// as Flags takes them, each flag as --name or --name=value. Throws UsageError.
std::vector<std::string> respell_getopt_style(const std::string& command, const std::vector<FlagSpec>& specs,
                                              std::vector<std::string> arguments);

}  // namespace rankbench
