#pragma once

#include "launcher/flags.hpp"
#include "suites/runner/options.hpp"

namespace rankbench {

/// --shapes, --formats, --tokens, --moe-shapes and --moe-formats.
KernelOptions read_kernel_options(const Flags& flags);

}  // namespace rankbench
