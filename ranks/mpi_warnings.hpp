#pragma once

namespace rankbench {

/// From now on, Open MPI up to version 4 prints this process's warnings itself. Any other MPI is left as it is.
void print_mpi_warnings_locally();

}  // namespace rankbench
