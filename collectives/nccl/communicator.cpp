#include <fmt/format.h>
#include <nccl.h>

#include <future>
#include <thread>

#include "collectives/backends.hpp"
#include "collectives/nccl/calls.hpp"
#include "ranks/launch_environment.hpp"

namespace rankbench {
namespace {

using nccl::check;

/// A blocking communicator: a nonblocking one starts a thread for every call, which would show in small messages'
/// times.
class NcclCommunicator final : public Communicator, Abortable {
 public:
  NcclCommunicator(const Group& group, Device& device)
      : device_(device), breaker_(group.breaker()), rank_(group.rank()), size_(group.size()) {}

  ~NcclCommunicator() override {
    attachment_.reset();
    released_.set_value();
    if (aborter_.joinable()) {
      aborter_.join();
    } else if (comm_ != nullptr) {
      (connected_ ? ncclCommDestroy : ncclCommAbort)(comm_);
    }
  }

  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  void connect(const Group& group) {
    const auto id = from_bytes<ncclUniqueId>(group.from_first_rank([] {
      std::vector<ncclUniqueId> made(1);
      check(ncclGetUniqueId(made.data()), "making an id");
      return to_bytes(made);
    }));
    // When set-up fails, ncclCommInitRank frees the handle that it has given out, which `abort` may hold by then.
    // This call runs in a group, and leaves the handle for ncclCommAbort.
    launch_of("starting", [&] { return ncclCommInitRankConfig(&comm_, size_, id.front(), rank_, nullptr); })();
    connected_ = true;
  }

  Launch all_reduce(const void* from, void* to, int64_t count, Format format) override {
    return launch_of("all-reduce", [this, from, to, count, type = format == kBf16 ? ncclBfloat16 : ncclFloat32] {
      return ncclAllReduce(from, to, count, type, ncclSum, comm_, stream());
    });
  }

  Launch all_gather(void* buffer, int64_t bytes_each) override {
    return launch_of("all-gather", [this, buffer, bytes_each] {
      const void* own = static_cast<const uint8_t*>(buffer) + rank_ * bytes_each;
      return ncclAllGather(own, buffer, bytes_each, ncclUint8, comm_, stream());
    });
  }

  Launch prepare(const CollectiveCall& call) override {
    nccl::require_support(call, device_.info());
    return launch_of(name_of(call.collective), [this, call] {
      return nccl::enqueue(call, {comm_, stream(), rank_, size_});
    });
  }

  void aggregate(const Launch& calls) override {
    check(ncclGroupStart(), "starting a group of calls");
    try {
      calls();
    } catch (...) {
      ncclGroupEnd();
      throw;
    }
    const ScopedFlag::Scope inside(in_call_);
    check(ncclGroupEnd(), "launching a group of calls");
  }

  std::shared_ptr<void> allocate(Device& device, int64_t bytes) override { return nccl::allocate(device, bytes); }

  std::shared_ptr<void> register_memory(MemoryRange memory, Registration kind) override {
    void* handle = nullptr;
    launch_of("registering memory", [&] { return nccl::register_memory(comm_, memory, kind, handle); })();
    return {handle, [this, kind](void* registered) {
              if (registered != nullptr && !breaker_->is_tripped()) nccl::deregister_memory(comm_, kind, registered);
            }};
  }

 private:
  cudaStream_t stream() { return static_cast<cudaStream_t>(device_.lend_stream()); }

  Launch launch_of(const char* action, std::function<ncclResult_t()> call) {
    return [this, action, call = std::move(call)] {
      breaker_->check();
      const ScopedFlag::Scope inside(in_call_);
      check(call(), action);
    };
  }

  [[nodiscard]] bool is_busy() const override { return in_call_.is_set() || device_.has_queued_work(); }

  [[nodiscard]] std::optional<std::string> failure() const override {
    ncclResult_t result = ncclSuccess;
    if (connected_) ncclCommGetAsyncError(comm_, &result);
    if (result == ncclSuccess || result == ncclInProgress) return std::nullopt;
    return fmt::format("NCCL, on {}: {}. {}", host_name(), ncclGetErrorString(result), ncclGetLastError(nullptr));
  }

  /// Inside a group, ncclCommAbort at once tells kernels and blocked calls to give up, but frees nothing until the
  /// group ends (since NCCL 2.22). That waits until the main thread, and every graph, has let go.
  void abort() override {
    aborter_ = std::thread([this, released = released_.get_future()] {
      // A new thread starts on GPU 0, and ncclGroupEnd would open a context there.
      device_.bind_thread();
      // NCCL gives out the handle before it waits for the other ranks.
      const std::atomic_ref<ncclComm_t> comm(comm_);
      while (comm.load() == nullptr && released.wait_for(std::chrono::milliseconds(10)) != std::future_status::ready) {
      }
      ncclGroupStart();
      ncclCommAbort(comm.load());
      released.wait();
      ncclGroupEnd();
    });
  }

  Device& device_;
  std::shared_ptr<Breaker> breaker_;
  int rank_;
  int size_;
  ncclComm_t comm_ = nullptr;
  std::atomic<bool> connected_ = false;
  ScopedFlag in_call_;
  std::promise<void> released_;
  std::thread aborter_;
  std::optional<Breaker::Attachment> attachment_{std::in_place, *breaker_, static_cast<Abortable&>(*this)};
};

}  // namespace

std::unique_ptr<Communicator> open_nccl(const Group& group, Device& device) {
  auto communicator = std::make_unique<NcclCommunicator>(group, device);
  communicator->connect(group);
  return communicator;
}

NcclVersionCodes nccl_version_codes() {
  NcclVersionCodes codes{.headers = NCCL_VERSION_CODE};
  check(ncclGetVersion(&codes.library), "reading its version");
  return codes;
}

std::string nccl_version() {
  const int version = nccl_version_codes().library;
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace rankbench
