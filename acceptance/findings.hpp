// The parts of a verdict. Each adds what it finds to the verdict that it is given.
#pragma once

#include "acceptance/isolation.hpp"

namespace rankbench::acceptance {

/// With its hosts and GPUs filled in.
Finding finding_on(Culprit kind, const Ranks& ranks, const Fleet& fleet);

/// One for each of these GPUs, or for their node where they are all of it.
std::vector<Finding> findings_on_gpus(const Ranks& ranks, const Fleet& fleet);

/// A shell command that runs the record's case on the hosts of these ranks.
std::string command_for(const Record& record, const Ranks& ranks, const Fleet& fleet);

/// One that takes their inventory and compares their digests again.
std::string quick_plan_command_for(const Ranks& ranks, const Fleet& fleet);

/// Speed, wrong results and broken groups: one finding for each bad part.
void add_measured_findings(const Isolation& isolation, Verdict& verdict);

/// Counts, differences from the majority and error counters.
void add_inventory_findings(const Run& run, const Fleet& fleet, Verdict& verdict);

/// Digests that disagree, and what happened to each GPU during a soak.
void add_health_findings(const Isolation& isolation, const Criteria& criteria, Verdict& verdict);

/// What was not covered, and the pairs that were.
void add_coverage(const Run& run, const Isolation& isolation, const Criteria& criteria, Verdict& verdict);

}  // namespace rankbench::acceptance
