#pragma once

#include "collectives/communicator.hpp"

namespace rankbench {

std::unique_ptr<Communicator> open_mpi(const Group& group);
std::unique_ptr<Communicator> open_nccl(const Group& group, Device& device);

}  // namespace rankbench
