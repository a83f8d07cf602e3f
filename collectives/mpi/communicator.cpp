#include "collectives/backends.hpp"
#include "collectives/elements.hpp"
#include "collectives/mpi/calls.hpp"

namespace rankbench {
namespace {

/// Calls are nonblocking, since nothing gets a thread out of a blocking one.
class MpiCommunicator final : public Communicator, Abortable {
 public:
  /// On its own copy of the group, so that data never mixes with control messages.
  explicit MpiCommunicator(const Group& group) : group_(group.split(0)), breaker_(*group.breaker()) {}

  Launch all_reduce(const void* from, void* to, int64_t count, Format format) override {
    return prepare({Collective::kAllReduce, from, to, count, *find_element_type(format == kBf16 ? "bf16" : "f32")});
  }

  Launch all_gather(void* buffer, int64_t bytes_each) override {
    return launch_of([this, buffer, count = mpi::checked_count(bytes_each)](MPI_Request* request) {
      MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, buffer, count, MPI_BYTE, group_.native(), request);
    });
  }

  Launch prepare(const CollectiveCall& call) override {
    const bool averages = call.op == Reduction::kAverage;
    if (!is_reduction(call.collective) || (!averages && call.op != Reduction::kScaledSum)) return plain(call);
    if (!averages) return sum_of_scaled(call, call.factor);
    if (call.type.is_float()) return sum_of_scaled(call, 1.0 / group_.size());
    if (call.collective == Collective::kReduce && group_.rank() != call.root) return plain(call);
    return in_sequence({plain(call), [call, ranks = group_.size()] { divide(call.type, call.to, call.count, ranks); }});
  }

 private:
  Launch plain(const CollectiveCall& call) {
    const mpi::Steps steps = mpi::steps_of(call, group_);
    Launch exchange = launch_of(steps.start, steps.start_second);
    if (!steps.before && !steps.after) return exchange;
    return in_sequence({steps.before ? steps.before : [] {}, exchange, steps.after ? steps.after : [] {}});
  }

  /// MPI has no such operation, so the terms are scaled into a buffer that all launches share.
  Launch sum_of_scaled(const CollectiveCall& call, double factor) {
    const int64_t terms = call.count * (call.collective == Collective::kReduceScatter ? group_.size() : 1);
    std::shared_ptr<std::vector<uint8_t>> scaled = scratch_.lock();
    if (!scaled || std::ssize(*scaled) < terms * call.type.bytes)
      scratch_ = scaled = std::make_shared<std::vector<uint8_t>>(terms * call.type.bytes);
    CollectiveCall sum = call;
    sum.from = scaled->data();
    return in_sequence({[=] { scale(call.type, call.from, scaled->data(), terms, factor); }, plain(sum)});
  }

  [[nodiscard]] bool is_busy() const override { return in_call_.is_set(); }

  Launch launch_of(mpi::Start start, mpi::Start start_second = {}) {
    return [this, start = std::move(start), start_second = std::move(start_second)] {
      breaker_.check();
      const ScopedFlag::Scope inside(in_call_);
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Request second = MPI_REQUEST_NULL;
      start(&request);
      if (start_second) start_second(&second);
      breaker_.wait_for(request, nullptr, false);
      if (start_second) breaker_.wait_for(second, nullptr, false);
    };
  }

  Group group_;
  Breaker& breaker_;
  std::weak_ptr<std::vector<uint8_t>> scratch_;
  ScopedFlag in_call_;
  Breaker::Attachment attachment_{breaker_, *this};
};

}  // namespace

std::unique_ptr<Communicator> open_mpi(const Group& group) { return std::make_unique<MpiCommunicator>(group); }

}  // namespace rankbench
