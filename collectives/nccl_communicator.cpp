#include <fmt/format.h>
#include <nccl.h>

#include "collectives/backends.hpp"
#include "core/errors.hpp"

namespace rankbench {
namespace {

void check(ncclResult_t result, const char* action) {
  if (result == ncclSuccess) return;
  throw DeviceError(fmt::format("NCCL, {}: {}. {}", action, ncclGetErrorString(result), ncclGetLastError(nullptr)));
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(const Group& group, Device& device) : device_(device), rank_(group.rank()) {
    std::vector<ncclUniqueId> id(1);
    group.agree([&] {
      if (rank_ == 0) check(ncclGetUniqueId(id.data()), "making an id");
    });
    id = from_bytes<ncclUniqueId>(group.broadcast(to_bytes(id)));
    ncclComm_t comm = nullptr;
    check(ncclCommInitRank(&comm, group.size(), id.front(), rank_), "starting");
    comm_.reset(comm);
  }

  Launch all_reduce(const void* from, void* to, int64_t count, Format format) override {
    return [this, from, to, count, type = format == kBf16 ? ncclBfloat16 : ncclFloat32] {
      check(ncclAllReduce(from, to, count, type, ncclSum, comm_.get(), stream()), "all-reduce");
    };
  }

  Launch all_gather(void* buffer, int64_t bytes_each) override {
    return [this, buffer, bytes_each] {
      const void* own = static_cast<const uint8_t*>(buffer) + rank_ * bytes_each;
      check(ncclAllGather(own, buffer, bytes_each, ncclUint8, comm_.get(), stream()), "all-gather");
    };
  }

 private:
  cudaStream_t stream() { return static_cast<cudaStream_t>(device_.lend_stream()); }

  Device& device_;
  int rank_;
  std::unique_ptr<ncclComm, decltype(&ncclCommDestroy)> comm_{nullptr, ncclCommDestroy};
};

}  // namespace

std::unique_ptr<Communicator> open_nccl(const Group& group, Device& device) {
  return std::make_unique<NcclCommunicator>(group, device);
}

std::string nccl_version() {
  int version = 0;
  check(ncclGetVersion(&version), "reading its version");
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace rankbench
