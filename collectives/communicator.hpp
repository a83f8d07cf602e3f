#pragma once

#include <memory>
#include <string>

#include "kernels/device.hpp"
#include "ranks/group.hpp"

namespace rankbench {

/// Data collectives on device buffers, in the device's queue. Drop every recording of its launches before it.
/// Its group's breaker aborts it: launches then end early or throw Interrupted, and their results mean nothing.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Sums `count` values in f32 or BF16. `from` may be `to`.
  virtual Launch all_reduce(const void* from, void* to, int64_t count, Format format) = 0;

  /// In place: each member's bytes are already at its own position in `buffer`.
  virtual Launch all_gather(void* buffer, int64_t bytes_each) = 0;
};

/// NCCL on GPUs, MPI on CPUs; a group of one has nothing to send. Every member must call it.
std::unique_ptr<Communicator> open_communicator(const Group& group, Device& device);

/// For timing a shard alone: moves no data, but holds back the next kernel as a real collective does.
std::unique_ptr<Communicator> open_disconnected(Device& device);

/// Makes NCCL take ranks on one GPU for separate hosts, which it refuses to run otherwise. Call before NCCL starts.
void allow_shared_gpu(int rank, bool single_node);

/// Empty in a build without CUDA.
std::string nccl_version();

}  // namespace rankbench
