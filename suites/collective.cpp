// The suite's own cases are all-reduces over all ranks, out of place. It also builds those of `collective_case`.
#include "suites/collective.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/units.hpp"
#include "kernels/reference/reference.hpp"
#include "suites/exchange.hpp"
#include "suites/operands.hpp"
#include "suites/replay.hpp"

namespace rankbench {
namespace {

constexpr int64_t kMostCheckedTerms = 1 << 24;  // beyond that, a sample of the sums is checked

// NCCL registers the buffers of a call that is captured in a graph, and may then choose another algorithm than it does
// for nccl-tests, which the floors come from. Up to here a graph is kept, since it is the launch that would be timed.
constexpr int64_t kLargestRecorded = kMiB;

// Only every so many calls does NCCL drop what an earlier case's graphs registered, maybe at this case's addresses.
constexpr int kCallsToForgetGraphs = 11;

/// From the size alone, since every rank must make the same number of calls.
int calls_a_sample(int64_t bytes, const Bench& bench) {
  const int64_t sample_bytes = bench.machine.on_gpus ? kGiB : 16 * kMiB;
  return static_cast<int>(bench.timed ? std::clamp<int64_t>(sample_bytes / std::max<int64_t>(bytes, 1), 1, 100) : 1);
}

/// Full mantissas, checked within the rounding of their additions.
class AllReduce final : public Replay {
 public:
  AllReduce(const Params& params, const Bench& bench, Team& team)
      : Replay(bench.device),
        ranks_(team.group().size()),
        count_(params.small_integer("count")),
        terms_(random_values(bench.options.seed, "terms", count_)),
        sums_(device(), count_),
        token_(device(), std::vector{0.0F}) {
    // So that no rank's sample includes waiting for another to arrive.
    run_before_samples(team.communicator().all_reduce(token_.data(), token_.data(), 1, kF32));
    if (sums_.bytes() > kLargestRecorded) launch_without_graphs();
    Synthetic own = terms_;
    own.first_row = team.group().rank();
    own_terms_ = synthetic_array<float>(device(), kF32, own, 1, count_);
    arrange({sums_.bytes(), 0, calls_a_sample(sums_.bytes(), bench), Limit::kLink},
            {team.communicator().all_reduce(own_terms_.data(), sums_.data(), count_, kF32)}, {sums_.range()});
  }

  void conclude(Record& record, const Stopwatch& /*stopwatch*/) override {
    add_rates(record, Collective::kAllReduce, ranks_);
  }

 private:
  [[nodiscard]] Check compare() const override {
    const std::vector<float> sums = sums_.download();
    const std::vector<int64_t> checked = reference::sample_indices(count_, kMostCheckedTerms / ranks_, terms_.key);
    // Each of the ranks - 1 additions rounds once.
    Comparison comparison("fp64", ranks_ * 0x1p-24);
    std::vector<SyntheticRow> rows(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) rows[rank] = terms_.row(rank);
    for (const int64_t index : checked) {
      reference::Dot sum;
      for (const SyntheticRow& row : rows) {
        const double term = row.value(index);
        sum = {sum.value + term, sum.magnitude + std::abs(term)};
      }
      comparison.add("sum", index, sums[index], sum.value, sum.magnitude);
    }
    require_finite(comparison, sums);
    return comparison.result();
  }

  int ranks_;
  int count_;
  Synthetic terms_;  // a row a rank
  Array<float> own_terms_;
  Array<float> sums_;
  Array<float> token_;
};

/// Any collective, never in a graph, so that `rankbench collective` repeats it on the same path. The last call of the
/// last sample is checked again.
class AnyCollective final : public Workload {
 public:
  AnyCollective(const Params& params, const Bench& bench, Team& team)
      : device_(bench.device),
        exchange_(params, bench, team, {.calls = calls_a_sample(params.integer("bytes"), bench)}),
        token_(device_, std::vector{0.0F}),
        line_up_(team.communicator().all_reduce(token_.data(), token_.data(), 1, kF32)) {}

  [[nodiscard]] Work work() const override { return {exchange_.bytes(), 0, exchange_.calls(), Limit::kLink}; }

  Check check(bool corrupt) override {
    for (int call = 0; call < kCallsToForgetGraphs; ++call) line_up_();
    exchange_.reset();
    queue_calls(true);
    return exchange_.verify(exchange_.calls(), corrupt).check;
  }

  void describe(Record& record) const override { exchange_.describe(record); }

  std::vector<double> sample(const Stopwatch& stopwatch, int count) override {
    exchange_.reset();
    int left = count;
    std::vector<double> seconds = stopwatch.time(count, line_up_, [&] { queue_calls(--left == 0); });
    for (double& sample : seconds) sample /= exchange_.calls();
    return seconds;
  }

  std::optional<Check> recheck() override { return exchange_.verify(exchange_.calls()).check; }

  void conclude(Record& record, const Stopwatch& /*stopwatch*/) override {
    add_rates(record, exchange_.collective(), static_cast<int>(record.ranks.size()));
  }

 private:
  void queue_calls(bool last) const {
    for (int call = 0; call < exchange_.calls(); ++call) exchange_.call(call, last);
  }

  Device& device_;
  Exchange exchange_;
  Array<float> token_;
  Launch line_up_;
};

class CollectiveSuite final : public Suite {
 public:
  [[nodiscard]] std::string name() const override { return "collective"; }
  [[nodiscard]] std::string description() const override {
    return "NCCL, or MPI on CPUs, over all ranks: collective/all_reduce/TYPE/BYTES";
  }

  [[nodiscard]] std::vector<Case> cases(const RunOptions& /*options*/, const Machine& machine) const override {
    std::vector<Case> cases;
    for (const int64_t bytes : {8 * kKiB, kMiB, machine.on_gpus ? 256 * kMiB : 16 * kMiB}) {
      cases.push_back(
          {.name = fmt::format("collective/all_reduce/f32/{}", bytes),
           .provider = machine.on_gpus ? "nccl" : "mpi",
           .params = {{{"collective", "all_reduce"}, {"type", "f32"}, {"bytes", bytes}, {"count", bytes / 4}}},
           .team_size = machine.world_size,
           .wants_ceiling = false,
           .skip_reason = machine.world_size == 1 ? "an all-reduce needs two or more ranks" : ""});
    }
    return cases;
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& team) const override {
    if (item.params.values.contains("in_place")) return std::make_unique<AnyCollective>(item.params, bench, team);
    return std::make_unique<AllReduce>(item.params, bench, team);
  }
};

}  // namespace

std::unique_ptr<Suite> collective_suite() { return std::make_unique<CollectiveSuite>(); }

}  // namespace rankbench
