// The flags of the measuring commands.
#pragma once

#include "launcher/flags.hpp"
#include "suites/options.hpp"

namespace rankbench {

/// Those that choose suites and cases.
std::vector<FlagSpec> selection_flags();

/// Those of the decode comparison, then those that every measuring command takes.
std::vector<FlagSpec> measuring_flags();

/// A flag that the command does not have counts as absent.
RunOptions read_run_options(const Flags& flags, int world_size);

}  // namespace rankbench
