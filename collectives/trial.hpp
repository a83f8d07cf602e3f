// Trying a provider on made-up messages: is it right, and how long does it take? Every member makes each call.
#pragma once

#include "collectives/communicator.hpp"

namespace rankbench {

/// Where on this rank `tried` first gives other bits than `trusted`, in sums and gathers of these sizes.
std::optional<std::string> first_difference(const Group& group, Device& device, Communicator& tried,
                                            Communicator& trusted, const Traffic& traffic);

/// The time of all these all-reduces in BF16, each size alone: `calls_a_graph` back to back, in graphs back to back.
double seconds_alone(Device& device, Communicator& communicator, const Traffic& traffic, int calls_a_graph);

}  // namespace rankbench
