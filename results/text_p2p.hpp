#pragma once

#include "results/schema/run.hpp"

namespace rankbench {

/// The `p2p` suite's bandwidth and latency as matrices, for the few nodes with the slowest pairs. Empty without times.
std::string render_peer_matrices(const Run& run);

}  // namespace rankbench
