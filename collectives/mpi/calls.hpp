// A CollectiveCall in MPI's terms.
#pragma once

#include "collectives/communicator.hpp"

namespace rankbench::mpi {

using Start = std::function<void(MPI_Request*)>;

/// All but `start` may be empty.
struct Steps {
  Start start;
  Start start_second;  // in flight at the same time
  Launch before;       // local copies, where MPI's placement of the data is not NCCL's
  Launch after;
};

/// An average or a scaled sum is taken for a plain sum. `group` must outlive the steps.
Steps steps_of(const CollectiveCall& call, const Group& group);

/// Throws Unsupported if it is too large for MPI.
int checked_count(int64_t count);

}  // namespace rankbench::mpi
