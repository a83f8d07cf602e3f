// The flags of the measuring commands.
#pragma once

#include "launcher/decode_options.hpp"
#include "launcher/job.hpp"

namespace rankbench {

/// Those that choose suites and cases.
std::vector<FlagSpec> selection_flags();

/// Those of the decode comparison, then those that every measuring command takes.
std::vector<FlagSpec> measuring_flags();

/// A flag that the command does not have counts as absent.
RunOptions read_run_options(const Flags& flags, int world_size, const ReadOnce& read_once = read_here);

/// On all ranks together; rank 0 reads the files. Throws AgreedFailure.
RunOptions read_run_options(const Job& job);

}  // namespace rankbench
