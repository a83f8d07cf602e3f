#include <climits>

#include "collectives/backends.hpp"
#include "core/errors.hpp"

namespace rankbench {
namespace {

void add_bf16(void* from, void* to, int* count,
              MPI_Datatype* /*type*/) {  // NOLINT(readability-non-const-parameter): MPI's signature
  const auto* terms = static_cast<const Bf16Bits*>(from);
  auto* sums = static_cast<Bf16Bits*>(to);
  for (int i = 0; i < *count; ++i) sums[i] = float_to_bf16(bf16_to_float(terms[i]) + bf16_to_float(sums[i]));
}

int mpi_count(int64_t count) {
  if (count > INT_MAX) throw Unsupported("MPI takes at most 2^31 - 1 elements in a call");
  return static_cast<int>(count);
}

/// Calls are nonblocking, since nothing gets a thread out of a blocking one.
class MpiCommunicator final : public Communicator, Abortable {
 public:
  /// On its own copy of the group, so that data never mixes with control messages.
  explicit MpiCommunicator(const Group& group) : group_(group.split(0)), breaker_(*group.breaker()) {
    MPI_Op_create(add_bf16, 1, &add_bf16_);
  }

  ~MpiCommunicator() override {
    if (!breaker_.is_tripped()) MPI_Op_free(&add_bf16_);
  }

  MpiCommunicator(const MpiCommunicator&) = delete;
  MpiCommunicator& operator=(const MpiCommunicator&) = delete;

  Launch all_reduce(const void* from, void* to, int64_t count, Format format) override {
    return launch_of([this, from = from == to ? MPI_IN_PLACE : from, to, count = mpi_count(count),
                      bf16 = format == kBf16](MPI_Request* request) {
      MPI_Iallreduce(from, to, count, bf16 ? MPI_UINT16_T : MPI_FLOAT, bf16 ? add_bf16_ : MPI_SUM, group_.native(),
                     request);
    });
  }

  Launch all_gather(void* buffer, int64_t bytes_each) override {
    return launch_of([this, buffer, count = mpi_count(bytes_each)](MPI_Request* request) {
      MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, buffer, count, MPI_BYTE, group_.native(), request);
    });
  }

 private:
  [[nodiscard]] bool is_busy() const override { return in_call_.is_set(); }

  Launch launch_of(std::function<void(MPI_Request*)> start) {
    return [this, start = std::move(start)] {
      breaker_.check();
      const ScopedFlag::Scope inside(in_call_);
      MPI_Request request = MPI_REQUEST_NULL;
      start(&request);
      breaker_.wait_for(request, nullptr, false);
    };
  }

  Group group_;
  Breaker& breaker_;
  MPI_Op add_bf16_ = MPI_OP_NULL;
  ScopedFlag in_call_;
  Breaker::Attachment attachment_{breaker_, *this};
};

}  // namespace

std::unique_ptr<Communicator> open_mpi(const Group& group) { return std::make_unique<MpiCommunicator>(group); }

}  // namespace rankbench
