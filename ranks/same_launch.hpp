#pragma once

#include "ranks/group.hpp"

namespace rankbench {

/// Throws AgreedFailure, naming the odd ranks, unless all run the same binary with the same arguments.
void require_same_launch(const Group& world, const std::vector<std::string>& arguments);

}  // namespace rankbench
