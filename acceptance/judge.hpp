// From runs to a verdict.
#pragma once

#include "acceptance/baseline.hpp"

namespace rankbench::acceptance {

Verdict judge(const Run& run, const Standards& standards);

/// Of one run or more, in the order of their start. A later result replaces that of the same case on the same ranks.
/// Once a bad part has been run again in the case that showed it, the bad groups that it explained go too.
Verdict judge(std::vector<Run> runs, const Standards& standards);

/// The same for several, with the run that the verdict is about.
Run merge_and_judge(std::vector<Run> runs, const Standards& standards);

/// Whether a run is one of acceptance, or holds imported logs, whose only use is to judge a fabric.
bool calls_for_verdict(const Run& run);

}  // namespace rankbench::acceptance
