#include "collectives/nccl/calls.hpp"

#include <fmt/format.h>

#include "collectives/elements.hpp"
#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace rankbench::nccl {
namespace {

ncclResult_t first_failure(ncclResult_t first, ncclResult_t second) { return first != ncclSuccess ? first : second; }

ncclResult_t reduce(const CollectiveCall& call, const Member& member) {
  const auto type = static_cast<ncclDataType_t>(index_of(call.type));
  const auto with = [&](ncclRedOp_t op) {
    if (call.collective == Collective::kReduce)
      return ncclReduce(call.from, call.to, call.count, type, op, call.root, member.comm, member.stream);
    return (call.collective == Collective::kAllReduce ? ncclAllReduce : ncclReduceScatter)(
        call.from, call.to, call.count, type, op, member.comm, member.stream);
  };
  if (call.op != Reduction::kScaledSum)
    return with(std::array{ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg}.at(static_cast<size_t>(call.op)));
  uint64_t factor = element_bits(call.type, call.factor);
  ncclRedOp_t op = ncclSum;
  ncclResult_t result = ncclRedOpCreatePreMulSum(&op, &factor, type, ncclScalarHostImmediate, member.comm);
  if (result != ncclSuccess) return result;
  result = with(op);
  return first_failure(result, ncclRedOpDestroy(op, member.comm));
}

/// From sends and receives, which is also what NCCL's own all-to-all, gather and scatter are made of since 2.28.
ncclResult_t exchange(const CollectiveCall& call, const Member& member, int64_t bytes) {
  ncclResult_t result = ncclGroupStart();
  const auto send = [&](int share, int peer) {
    const void* from = static_cast<const uint8_t*>(call.from) + share * bytes;
    result = first_failure(result, ncclSend(from, bytes, ncclUint8, peer, member.comm, member.stream));
  };
  const auto receive = [&](int share, int peer) {
    void* to = static_cast<uint8_t*>(call.to) + share * bytes;
    result = first_failure(result, ncclRecv(to, bytes, ncclUint8, peer, member.comm, member.stream));
  };
  if (call.collective == Collective::kSendRecv) {
    send(0, (member.rank + 1) % member.size);
    receive(0, (member.rank + member.size - 1) % member.size);
  }
  if (call.collective == Collective::kGather) send(0, call.root);
  if (call.collective == Collective::kScatter) receive(0, call.root);
  if (call.collective == Collective::kAllToAll || (has_root(call.collective) && member.rank == call.root)) {
    for (int peer = 0; peer < member.size; ++peer) {
      if (call.collective != Collective::kGather) send(peer, peer);
      if (call.collective != Collective::kScatter) receive(peer, peer);
    }
  }
  const ncclResult_t ended = ncclGroupEnd();
  return first_failure(result, ended);
}

}  // namespace

void check(ncclResult_t result, const char* action) {
  if (result == ncclSuccess) return;
  const std::string message =
      fmt::format("NCCL, {}: {}. {}", action, ncclGetErrorString(result), ncclGetLastError(nullptr));
  if (result == ncclRemoteError) throw RemoteError(message);
  throw DeviceError(message);
}

void require_support(const CollectiveCall& call, const DeviceInfo& gpu) {
  if (call.collective == Collective::kHypercube) throw Unsupported("hypercube can be imported, but not run");
  if (!is_reduction(call.collective) || !call.type.name.starts_with("f8")) return;
  if (nccl_version_codes().library < NCCL_VERSION(2, 24, 0) || parse_finite(gpu.details.at("compute_capability")) < 9)
    throw Unsupported("NCCL reduces FP8 only from version 2.24, and from compute capability 9.0");
}

ncclResult_t enqueue(const CollectiveCall& call, const Member& member) {
  if (is_reduction(call.collective)) return reduce(call, member);
  const int64_t bytes = call.count * call.type.bytes;  // NCCL too moves every type as bytes
  if (call.collective == Collective::kAllGather)
    return ncclAllGather(call.from, call.to, bytes, ncclUint8, member.comm, member.stream);
  if (call.collective == Collective::kBroadcast)
    return ncclBroadcast(call.from, call.to, bytes, ncclUint8, call.root, member.comm, member.stream);
  return exchange(call, member, bytes);
}

std::shared_ptr<void> allocate(Device& device, int64_t bytes) {
  void* memory = nullptr;
  check(ncclMemAlloc(&memory, bytes), fmt::format("allocating {} on the GPU", format_bytes(bytes)).c_str());
  return {memory, [&device](void* allocated) {
            try {
              device.synchronize();  // unlike cudaFree, ncclMemFree does not wait for the kernels that use it
            } catch (const DeviceError&) {
              // The next use of the device reports it.
            }
            ncclMemFree(allocated);
          }};
}

ncclResult_t register_memory(ncclComm_t comm, MemoryRange memory, Registration kind, void*& handle) {
  if (kind != Registration::kSymmetric) return ncclCommRegister(comm, memory.start, memory.bytes, &handle);
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  ncclWindow_t window = nullptr;
  const ncclResult_t result =
      ncclCommWindowRegister(comm, memory.start, memory.bytes, &window, NCCL_WIN_COLL_SYMMETRIC);
  handle = window;
  return result;
#else
  throw Unsupported("symmetric registration needs a build with NCCL 2.27 or later");
#endif
}

void deregister_memory(ncclComm_t comm, Registration kind, void* handle) {
  if (kind != Registration::kSymmetric) ncclCommDeregister(comm, handle);
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
  if (kind == Registration::kSymmetric) ncclCommWindowDeregister(comm, static_cast<ncclWindow_t>(handle));
#endif
}

}  // namespace rankbench::nccl
