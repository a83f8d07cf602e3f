#include <gtest/gtest.h>

#include "collectives/communicator.hpp"
#include "ranks/mpi_runtime.hpp"

int main(int argc, char** argv) {
  using namespace rankbench;
  testing::InitGoogleTest(&argc, argv);
  const MpiRuntime mpi;
  // Every rank of a test takes GPU 0, so that one GPU is enough to test NCCL.
  if (const Group world = Group::world(); world.size() > 1) allow_shared_gpu(world.rank(), true);
  return RUN_ALL_TESTS();
}
