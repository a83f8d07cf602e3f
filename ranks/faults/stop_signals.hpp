// Signals that ask the job to stop.
#pragma once

#include <string>

namespace rankbench {

/// From here on SIGTERM, SIGHUP and the first SIGINT are only noted, unless they were ignored already. A write beyond
/// the limit on file sizes fails, and no longer kills.
void catch_stop_signals();

/// The name of the first that came, or nothing.
std::string caught_stop_signal();

}  // namespace rankbench
