// The flags of the measuring commands.
#pragma once

#include <functional>

#include "launcher/command.hpp"
#include "launcher/job.hpp"
#include "suites/runner/options.hpp"

namespace rankbench {

/// --arms, --batch, --context and the like: those that decide how much memory a model takes.
std::vector<FlagSpec> arm_flags(const std::string& usual_arms);

/// Those, and the rest of the decode suite's.
std::vector<FlagSpec> decode_flags();
FlagSpec baseline_model_flag();

/// Of a flag that takes a short list.
std::vector<int> read_numbers(const Flags& flags, const std::string& flag, int least, int most);

/// Calls `read`, which reads input files, here or on rank 0 alone, and returns what it did.
using ReadOnce = std::function<std::string(const std::function<std::string()>& read)>;

inline std::string read_here(const std::function<std::string()>& read) { return read(); }

/// Flags that are absent leave `options` as they are.
DecodeOptions read_decode_options(const Flags& flags, DecodeOptions options = {},
                                  const ReadOnce& read_once = read_here);

/// Those that choose suites and cases.
std::vector<FlagSpec> selection_flags();

/// Those of the decode comparison, then those that every measuring command takes.
std::vector<FlagSpec> measuring_flags();

/// A flag that the command does not have counts as absent.
RunOptions read_run_options(const Flags& flags, int world_size, const ReadOnce& read_once = read_here);

/// On all ranks together; rank 0 reads the files. Throws AgreedFailure.
RunOptions read_run_options(const Job& job);

}  // namespace rankbench
