#pragma once

#include "launcher/flags.hpp"
#include "suites/options.hpp"

namespace rankbench {

/// --arms, --batch, --context and the like: those that decide how much memory a model takes.
std::vector<FlagSpec> arm_flags(const std::string& usual_arms);

/// Those, and the rest of the decode suite's.
std::vector<FlagSpec> decode_flags();

/// Flags that are absent leave `options` as they are.
DecodeOptions read_decode_options(const Flags& flags, DecodeOptions options = {});

}  // namespace rankbench
