// What a run should have measured and did not. Any of it keeps a verdict from being a pass.
#pragma once

#include "acceptance/judge/isolation.hpp"

namespace rankbench::acceptance {

struct Gap {
  RequiredCase item;  // without a name where the gap is in the run as a whole
  Ranks group;
  std::string cause;
  bool needs_plan = false;  // only an acceptance run fills it
};

std::vector<Gap> find_gaps(const Source& source, const Isolation& isolation);

/// Removes what `later` fills. It must number its ranks as the gaps do.
void fill_gaps(std::vector<Gap>& gaps, const Source& later);

/// A line for each case, or for several that were never reached.
std::vector<std::string> describe_gaps(const std::vector<Gap>& gaps, const Fleet& fleet);

}  // namespace rankbench::acceptance
