// All-reduce over all ranks, out of place.
#include <fmt/format.h>

#include <algorithm>

#include "core/bus_bandwidth.hpp"
#include "core/units.hpp"
#include "kernels/reference/reference.hpp"
#include "suites/operands.hpp"
#include "suites/replay.hpp"
#include "suites/suite.hpp"

namespace rankbench {
namespace {

constexpr int64_t kMostCheckedTerms = 1 << 24;  // beyond that, a sample of the sums is checked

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
    Synthetic own = terms_;
    own.first_row = team.group().rank();
    own_terms_ = synthetic_array<float>(device(), kF32, own, 1, count_);
    // From the size alone, since every rank must make the same number of calls.
    const int64_t sample_bytes = bench.machine.on_gpus ? kGiB : 16 * kMiB;
    const auto launches = static_cast<int>(bench.timed ? std::clamp<int64_t>(sample_bytes / sums_.bytes(), 1, 100) : 1);
    arrange({sums_.bytes(), 0, launches, Limit::kLink},
            {team.communicator().all_reduce(own_terms_.data(), sums_.data(), count_, kF32)}, {sums_.range()});
  }

  void conclude(Record& record, const Stopwatch& /*stopwatch*/) override {
    const double rate = static_cast<double>(record.bytes) / median(record.samples);
    record.metrics["algbw"] = rate;
    record.metrics["busbw"] = all_reduce_bus_bandwidth(rate, ranks_);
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
    return std::make_unique<AllReduce>(item.params, bench, team);
  }
};

}  // namespace

std::unique_ptr<Suite> collective_suite() { return std::make_unique<CollectiveSuite>(); }

}  // namespace rankbench
