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

class MpiCommunicator final : public Communicator {
 public:
  /// On its own copy of the group, so that data never mixes with control messages.
  explicit MpiCommunicator(const Group& group) : group_(group.split(0)) { MPI_Op_create(add_bf16, 1, &add_bf16_); }
  ~MpiCommunicator() override { MPI_Op_free(&add_bf16_); }
  MpiCommunicator(const MpiCommunicator&) = delete;
  MpiCommunicator& operator=(const MpiCommunicator&) = delete;

  Launch all_reduce(const void* from, void* to, int64_t count, Format format) override {
    return [this, from = from == to ? MPI_IN_PLACE : from, to, count = mpi_count(count), bf16 = format == kBf16] {
      MPI_Allreduce(from, to, count, bf16 ? MPI_UINT16_T : MPI_FLOAT, bf16 ? add_bf16_ : MPI_SUM, group_.native());
    };
  }

  Launch all_gather(void* buffer, int64_t bytes_each) override {
    return [this, buffer, count = mpi_count(bytes_each)] {
      MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, buffer, count, MPI_BYTE, group_.native());
    };
  }

 private:
  Group group_;
  MPI_Op add_bf16_ = MPI_OP_NULL;
};

}  // namespace

std::unique_ptr<Communicator> open_mpi(const Group& group) { return std::make_unique<MpiCommunicator>(group); }

}  // namespace rankbench
