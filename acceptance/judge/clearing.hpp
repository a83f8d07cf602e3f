// Only better evidence supersedes a result: a later one on the same parts that was timed, at a size and for a time that
// would have shown the fault, and is sound against the limits that the earlier one missed.
#pragma once

#include "acceptance/judge/isolation.hpp"

namespace rankbench::acceptance {

/// Whether it goes only with its GPU: a wrong result, an odd digest or an uncorrected ECC error.
bool lasts(const Evidence& evidence);

/// Whether one of these ranks has another GPU in `fleet` than it had for this evidence.
bool has_new_gpu(const Evidence& evidence, const Ranks& ranks, const Fleet& fleet);

/// Has each bad result keep the limits that it missed, which later peers could otherwise lower.
void fix_limits(Cohorts& cohorts, const Context& context);

/// The evidence in `standing` that `later` supersedes, or that a part explained which it clears. `isolation` is that of
/// `standing`. What stays is told why, and passes its limits on to the later results of the same parts.
std::set<const Evidence*> find_superseded(Cohorts& standing, const Isolation& isolation, Cohorts& later,
                                          const Fleet& fleet);

}  // namespace rankbench::acceptance
