// Which collective a sweep ran.
#pragma once

#include "results/nccl_tests/sweep.hpp"

namespace rankbench::nccl_tests {

/// By the log, else `given`, the log's file name, the lines before the sweep, or the nearest folder that names any:
/// those in its name, then `folder`. Empty for a program that we do not know. Throws UsageError if that leaves it
/// ambiguous, or if the table cannot be of a collective that the log itself does not name.
std::optional<Collective> collective_of(const Sweep& sweep, std::optional<Collective> given, const std::string& folder);

/// Bus bandwidth over algorithm bandwidth.
double bus_factor_of(const Sweep& sweep, Collective collective);

/// nccl-tests rates a row by the group of rank 0.
int ranks_in_first_group(const Sweep& sweep);

}  // namespace rankbench::nccl_tests
