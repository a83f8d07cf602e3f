// Successive turns go to different experts, and to another copy of them all once each has been read.
#include <algorithm>
#include <numeric>

#include "kernels/reference/replica.hpp"
#include "suites/kernels/moe_workloads.hpp"
#include "suites/runner/operands.hpp"
#include "suites/runner/replay.hpp"

namespace rankbench {
namespace {

constexpr int kSampledRows = 24;  // of each stage, in every turn

/// Every expert once, in a random order.
std::vector<int32_t> shuffled_experts(int experts, uint64_t key) {
  std::vector<int32_t> order(experts);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int a, int b) { return random_bits(key, a) < random_bits(key, b); });
  return order;
}

/// One stage's matrices, for all experts.
struct Stack {
  Format format;
  int64_t rows;  // of one expert
  int cols;
  bool runs;
  Synthetic source;
  std::vector<Matrix> copies;

  Stack(Format stack_format, int64_t expert_rows, int expert_cols, bool is_timed, uint64_t seed, const char* name)
      : format(stack_format),
        rows(expert_rows),
        cols(expert_cols),
        runs(is_timed),
        source(random_weights(seed, name, cols)) {}

  [[nodiscard]] int64_t bytes_an_expert() const { return runs ? format.matrix_bytes(rows, cols) : 0; }
  [[nodiscard]] int64_t flops_an_expert() const { return runs ? 2 * rows * cols : 0; }
  [[nodiscard]] reference::FileRow row(int expert, int64_t index) const {
    return {format, source, expert * rows + index, cols};
  }
  [[nodiscard]] Linear linear(int64_t copy) const { return {copies[copy % std::ssize(copies)].view()}; }

  void make(Device& device, int experts, int count) {
    copies = copies_of(Matrix(device, format, experts * rows, cols, source), runs ? count : 1);
  }
};

class Experts final : public Replay {
 public:
  Experts(MoeFormats formats, MoeShape shape, MlpStages stages, const Bench& bench)
      : Replay(bench.device),
        shape_(shape),
        stages_(stages),
        gate_up_(formats.gate_up, 2L * shape.width, shape.hidden, stages != MlpStages::kDown, bench.options.seed,
                 "gate_up"),
        down_(formats.down, shape.hidden, shape.width, stages != MlpStages::kGateUp, bench.options.seed, "down"),
        input_(synthetic_array<float>(device(), kF32, random_values(bench.options.seed, "input", shape.hidden), 1,
                                      shape.hidden)) {
    const int64_t bytes = shape.top_k * (gate_up_.bytes_an_expert() + down_.bytes_an_expert());
    const Rotation rotation = plan_rotation(device().info(), bytes, turns_a_copy());
    gate_up_.make(device(), shape.experts, ceil_div(rotation.turns, turns_a_copy()));
    down_.make(device(), shape.experts, ceil_div(rotation.turns, turns_a_copy()));
    if (rotation.evicts) evict_before_samples(ranges_of(down_.copies, ranges_of(gate_up_.copies)));
    route(rotation.turns, bench.options.seed);
    // Down's input when it runs alone; otherwise gate/up writes over them.
    activations_ = synthetic_array<float>(device(), kF32, random_values(bench.options.seed, "activations", shape.width),
                                          ids_.size(), shape.width);
    outputs_ = Array<float>(device(), int64_t{rotation.turns} * shape.hidden);

    if (bench.timed && gate_up_.runs)
      gate_up_geometry_ = fastest_geometry([&](int tried) { return prepare_turns(tried, 0); });
    if (bench.timed && down_.runs)
      down_geometry_ = fastest_geometry([&](int tried) { return prepare_turns(gate_up_geometry_, tried); });
    // Each stage's best depends on the other's.
    if (bench.timed && stages == MlpStages::kBoth) {
      gate_up_geometry_ = fastest_geometry([&](int tried) { return prepare_turns(tried, down_geometry_); });
    }
    std::vector<MemoryRange> written;
    if (down_.runs) written.push_back(outputs_.range());
    if (gate_up_.runs) written.push_back(activations_.range());
    arrange({bytes, shape.top_k * (gate_up_.flops_an_expert() + down_.flops_an_expert()), rotation.launches_per_sample},
            prepare_turns(gate_up_geometry_, down_geometry_), written);
  }

  void describe(Record& record) const override {
    if (has_replica() && gate_up_.runs) record.metrics["gate_up_geometry"] = gate_up_geometry_;
    if (has_replica() && down_.runs) record.metrics["down_geometry"] = down_geometry_;
  }

 private:
  [[nodiscard]] int turns_a_copy() const { return shape_.experts / shape_.top_k; }
  [[nodiscard]] int64_t turns() const { return ids_.size() / shape_.top_k; }
  [[nodiscard]] bool has_replica() const { return device().info().is_gpu(); }

  void route(int count, uint64_t seed) {
    const std::vector<int32_t> order = shuffled_experts(shape_.experts, named_key(seed, "experts"));
    std::vector<int32_t> ids;
    std::vector<float> shares;
    for (int slot = 0; slot < count * shape_.top_k; ++slot) {
      ids.push_back(order[slot % (turns_a_copy() * shape_.top_k)]);
      shares.push_back((0.5F + random_fraction(seed, slot)) / static_cast<float>(shape_.top_k));
    }
    ids_ = Array<int32_t>(device(), ids);
    shares_ = Array<float>(device(), shares);
  }

  [[nodiscard]] std::vector<Launch> prepare_turns(int gate_up_geometry, int down_geometry) const {
    std::vector<Launch> launches;
    for (int64_t turn = 0; turn < turns(); ++turn) {
      const int64_t slot = turn * shape_.top_k;
      launches.push_back(device().prepare(
          GatedMlp{.gate_up = gate_up_.linear(turn / turns_a_copy()),
                   .down = down_.linear(turn / turns_a_copy()),
                   .routing = {shape_.experts, shape_.top_k, ids_.data() + slot, shares_.data() + slot},
                   .input = input_.data(),
                   .activations = activations_.data() + slot * shape_.width,
                   .output = outputs_.data() + turn * shape_.hidden,
                   .stages = stages_,
                   .gate_up_geometry = gate_up_geometry,
                   .down_geometry = down_geometry}));
    }
    return launches;
  }

  void compare_gate_up(Comparison& comparison, const std::vector<int32_t>& ids,
                       const std::vector<float>& activations) const {
    const std::vector<double> input = widen(input_.download());
    const reference::Replica replica(gate_up_.format, input_.download());
    for (int64_t slot = 0; slot < std::ssize(ids); ++slot) {
      for (const int64_t index : reference::sample_indices(shape_.width, kSampledRows, slot)) {
        const float actual = activations[slot * shape_.width + index];
        const reference::FileRow gate_row = gate_up_.row(ids[slot], 2 * index);
        const reference::FileRow up_row = gate_up_.row(ids[slot], 2 * index + 1);
        if (has_replica()) {
          const float replayed = activate(Activation::kSwiGlu, replica.row(gate_row), replica.row(up_row));
          comparison.require_bits("activation", index, actual, replayed, reference::kActivationUlps);
        }
        const reference::Dot gate = reference::dot(gate_row.values(), input);
        const reference::Dot up = reference::dot(up_row.values(), input);
        comparison.add("activation", index, actual, reference::activate(Activation::kSwiGlu, gate.value, up.value),
                       gate.magnitude * std::abs(up.value) + up.magnitude * std::abs(gate.value));
      }
    }
    require_finite(comparison, activations);
  }

  /// From the device's own activations, so that a sample of rows needs no more than a sample of those.
  void compare_down(Comparison& comparison, const std::vector<int32_t>& ids,
                    const std::vector<float>& activations) const {
    const std::vector<float> outputs = outputs_.download();
    const std::vector<float> shares = shares_.download();
    for (int64_t turn = 0; turn < turns(); ++turn) {
      const std::vector<int64_t> rows = reference::sample_indices(shape_.hidden, kSampledRows, turn);
      std::vector<reference::Dot> sums(rows.size());
      std::vector<float> replayed(rows.size());
      for (int64_t slot = turn * shape_.top_k; slot < (turn + 1) * shape_.top_k; ++slot) {
        const std::span<const float> inputs = std::span(activations).subspan(slot * shape_.width, shape_.width);
        const std::vector<double> wide_inputs(inputs.begin(), inputs.end());
        const reference::Replica replica(down_.format, inputs);
        for (size_t i = 0; i < rows.size(); ++i) {
          const reference::FileRow weights = down_.row(ids[slot], rows[i]);
          const reference::Dot term = reference::dot(weights.values(), wide_inputs);
          sums[i] = {sums[i].value + shares[slot] * term.value, sums[i].magnitude + shares[slot] * term.magnitude};
          if (has_replica()) replayed[i] += replica.row(weights, shares[slot]);
        }
      }
      for (size_t i = 0; i < rows.size(); ++i) {
        const float actual = outputs[turn * shape_.hidden + rows[i]];
        if (has_replica()) comparison.require_bits("row", rows[i], actual, replayed[i]);
        comparison.add("row", rows[i], actual, sums[i].value, sums[i].magnitude);
      }
    }
    require_finite(comparison, outputs);
  }

  [[nodiscard]] Check compare() const override {
    const std::vector<int32_t> ids = ids_.download();
    const std::vector<float> activations = activations_.download();
    Comparison comparison(has_replica() ? (down_.runs ? "bit-exact" : "8-ulp") : "fp64", reference::kDotBound);
    if (gate_up_.runs) compare_gate_up(comparison, ids, activations);
    if (down_.runs) compare_down(comparison, ids, activations);
    return comparison.result();
  }

  MoeShape shape_;
  MlpStages stages_;
  Stack gate_up_;
  Stack down_;
  int gate_up_geometry_ = 0;
  int down_geometry_ = 0;
  Array<float> input_;
  Array<int32_t> ids_;  // [turn][top_k], as are the next two
  Array<float> shares_;
  Array<float> activations_;
  Array<float> outputs_;  // [turn][hidden]
};

}  // namespace

std::unique_ptr<Workload> experts_workload(MoeFormats formats, MoeShape shape, MlpStages stages, const Bench& bench) {
  return std::make_unique<Experts>(formats, shape, stages, bench);
}

}  // namespace rankbench
