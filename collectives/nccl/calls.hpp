// A CollectiveCall, and memory for it, in NCCL's terms.
#pragma once

#include <nccl.h>

#include "collectives/communicator.hpp"

namespace rankbench::nccl {

/// Throws DeviceError, naming what was being done.
void check(ncclResult_t result, const char* action);

/// Throws Unsupported for what this NCCL or this GPU cannot do.
void require_support(const CollectiveCall& call, const DeviceInfo& gpu);

struct Member {
  ncclComm_t comm;
  cudaStream_t stream;
  int rank;
  int size;
};

ncclResult_t enqueue(const CollectiveCall& call, const Member& member);

std::shared_ptr<void> allocate(Device& device, int64_t bytes);

ncclResult_t register_memory(ncclComm_t comm, MemoryRange memory, Registration kind, void*& handle);
void deregister_memory(ncclComm_t comm, Registration kind, void* handle);

}  // namespace rankbench::nccl
