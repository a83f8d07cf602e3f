// A mixture-of-experts block for one token: the experts with their routing given, and the router apart.
#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "kernels/reference/reference.hpp"
#include "suites/operands.hpp"
#include "suites/replay.hpp"
#include "suites/suite.hpp"

namespace rankbench {
namespace {

struct MoeShape {
  int experts;
  int top_k;
  int hidden;
  int width;

  static MoeShape of(const Params& params) {
    return {params.small_integer("experts"), params.small_integer("top_k"), params.small_integer("hidden"),
            params.small_integer("ff")};
  }
};

/// Every expert once, in a random order.
std::vector<int32_t> shuffled_experts(int experts, uint64_t key) {
  std::vector<int32_t> order(experts);
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](int a, int b) { return random_bits(key, a) < random_bits(key, b); });
  return order;
}

/// Successive turns go to different experts, and to another copy of them all once each has been read.
class Experts final : public Replay {
 public:
  Experts(const Params& params, const Bench& bench)
      : Replay(bench.device),
        shape_(MoeShape::of(params)),
        gate_up_format_(Format::named(params.text("gate_up_format"))),
        down_format_(Format::named(params.text("down_format"))),
        gate_up_source_(random_weights(bench.options.seed, "gate_up", shape_.hidden)),
        down_source_(random_weights(bench.options.seed, "down", shape_.width)),
        input_(synthetic_array<float>(device(), kF32, random_values(bench.options.seed, "input", shape_.hidden), 1,
                                      shape_.hidden)) {
    const auto [experts, top_k, hidden, width] = shape_;
    const int64_t bytes =
        top_k * (gate_up_format_.matrix_bytes(2L * width, hidden) + down_format_.matrix_bytes(hidden, width));
    const int turns_a_copy = experts / top_k;
    const Rotation rotation = plan_rotation(device().info(), bytes, turns_a_copy);
    const int copies = ceil_div(rotation.turns, turns_a_copy);
    gate_up_ = copies_of(Matrix(device(), gate_up_format_, 2L * experts * width, hidden, gate_up_source_), copies);
    down_ = copies_of(Matrix(device(), down_format_, int64_t{experts} * hidden, width, down_source_), copies);
    route(rotation.turns, bench.options.seed);
    activations_ = Array<float>(device(), ids_.size() * width);
    outputs_ = Array<float>(device(), int64_t{rotation.turns} * hidden);

    std::vector<Launch> turns;
    for (int64_t turn = 0; turn < rotation.turns; ++turn) {
      const Routing routing{experts, top_k, ids_.data() + turn * top_k, shares_.data() + turn * top_k};
      turns.push_back(device().prepare(GatedMlp{{gate_up_[turn / turns_a_copy].view()},
                                                {down_[turn / turns_a_copy].view()},
                                                Activation::kSwiGlu,
                                                routing,
                                                {.values = input_.data()},
                                                activations_.data() + turn * top_k * width,
                                                {.values = outputs_.data() + turn * hidden}}));
    }
    arrange({bytes, 6L * top_k * hidden * width, rotation.launches_per_sample}, std::move(turns),
            {outputs_.range(), activations_.range()});
  }

 private:
  static constexpr int kSampledRows = 32;  // of each stage, in every turn

  void route(int turns, uint64_t seed) {
    const std::vector<int32_t> order = shuffled_experts(shape_.experts, named_key(seed, "experts"));
    std::vector<int32_t> ids;
    std::vector<float> shares;
    for (int slot = 0; slot < turns * shape_.top_k; ++slot) {
      ids.push_back(order[slot % (shape_.experts / shape_.top_k * shape_.top_k)]);
      shares.push_back((0.5F + random_fraction(seed, slot)) / static_cast<float>(shape_.top_k));
    }
    ids_ = Array<int32_t>(device(), ids);
    shares_ = Array<float>(device(), shares);
  }

  void compare_gate_up(Comparison& comparison, int64_t expert, const std::vector<double>& input,
                       std::span<const double> activations) const {
    const auto product = [&](int64_t row) {
      return reference::dot(
          reference::matrix_row(gate_up_format_, gate_up_source_, 2 * expert * shape_.width + row, shape_.hidden),
          input);
    };
    for (const int64_t index : reference::sample_indices(shape_.width, kSampledRows, expert)) {
      const reference::Dot gate = product(2 * index);
      const reference::Dot up = product(2 * index + 1);
      comparison.add("activation", index, activations[index],
                     reference::activate(Activation::kSwiGlu, gate.value, up.value),
                     gate.magnitude * std::abs(up.value) + up.magnitude * std::abs(gate.value));
    }
  }

  /// Down is checked from the device's own activations, so that a sample of its rows needs no more than a sample of
  /// those.
  [[nodiscard]] Check compare() const override {
    const auto [experts, top_k, hidden, width] = shape_;
    const std::vector<double> input = widen(input_.download());
    const std::vector<double> activations = widen(activations_.download());
    const std::vector<double> outputs = widen(outputs_.download());
    const std::vector<int32_t> ids = ids_.download();
    const std::vector<float> shares = shares_.download();
    const auto activations_of = [&](int64_t slot) {
      return std::span(activations).subspan(slot * shape_.width, shape_.width);
    };

    Comparison comparison("fp64", reference::kDotBound);
    for (int64_t slot = 0; slot < std::ssize(ids); ++slot)
      compare_gate_up(comparison, ids[slot], input, activations_of(slot));
    for (int64_t turn = 0; turn < std::ssize(ids) / top_k; ++turn) {
      for (const int64_t row : reference::sample_indices(hidden, kSampledRows, turn)) {
        reference::Dot sum;
        for (int64_t slot = turn * top_k; slot < (turn + 1) * top_k; ++slot) {
          const reference::Dot term = reference::dot(
              reference::matrix_row(down_format_, down_source_, int64_t{ids[slot]} * hidden + row, width),
              activations_of(slot));
          sum = {sum.value + shares[slot] * term.value, sum.magnitude + shares[slot] * term.magnitude};
        }
        comparison.add("row", row, outputs[turn * hidden + row], sum.value, sum.magnitude);
      }
    }
    require_finite(comparison, outputs);
    return comparison.result();
  }

  MoeShape shape_;
  Format gate_up_format_;
  Format down_format_;
  Synthetic gate_up_source_;
  Synthetic down_source_;
  Array<float> input_;
  std::vector<Matrix> gate_up_;
  std::vector<Matrix> down_;
  Array<int32_t> ids_;  // [turn][top_k], as are the next two
  Array<float> shares_;
  Array<float> activations_;
  Array<float> outputs_;  // [turn][hidden]
};

class Router final : public Replay {
 public:
  Router(const Params& params, const Bench& bench)
      : Replay(bench.device),
        shape_(MoeShape::of(params)),
        source_(random_weights(bench.options.seed, "router", shape_.hidden)),
        input_(synthetic_array<float>(device(), kF32, random_values(bench.options.seed, "input", shape_.hidden), 1,
                                      shape_.hidden)) {
    const int64_t bytes = kBf16.matrix_bytes(shape_.experts, shape_.hidden);
    const Rotation rotation = plan_rotation(device().info(), bytes);
    copies_ = copies_of(Matrix(device(), kBf16, shape_.experts, shape_.hidden, source_), rotation.turns);
    logits_ = Array<float>(device(), shape_.experts);
    ids_ = Array<int32_t>(device(), int64_t{rotation.turns} * shape_.top_k);
    shares_ = Array<float>(device(), ids_.size());
    std::vector<Launch> turns;
    for (const Matrix& copy : copies_) {
      const int64_t slot = std::ssize(turns) * shape_.top_k;
      const TopK top_k{logits_.data(), {shape_.experts, shape_.top_k, ids_.data() + slot, shares_.data() + slot}};
      const Matvec scores{{copy.view()}, {.values = input_.data()}, {.values = logits_.data()}};
      turns.push_back(in_sequence({device().prepare(scores), device().prepare(top_k)}));
    }
    arrange({bytes, 2L * shape_.experts * shape_.hidden, rotation.launches_per_sample}, std::move(turns),
            {shares_.range(), ids_.range(), logits_.range()});
  }

 private:
  [[nodiscard]] Check compare() const override {
    const std::vector<double> input = widen(input_.download());
    std::vector<double> logits;
    double magnitude = 0;
    for (int expert = 0; expert < shape_.experts; ++expert) {
      const reference::Dot logit = reference::dot(reference::matrix_row(kBf16, source_, expert, shape_.hidden), input);
      logits.push_back(logit.value);
      magnitude = std::max(magnitude, logit.magnitude);
    }
    std::vector<double> best;
    for (const int expert : reference::top_k(logits, shape_.top_k)) best.push_back(logits[expert]);
    const std::vector<double> expected = reference::softmax(best);

    const std::vector<int32_t> ids = ids_.download();
    const std::vector<float> shares = shares_.download();
    Comparison comparison("fp64", reference::kDotBound);
    for (size_t first = 0; first < ids.size(); first += shape_.top_k) {
      comparison.require(
          reference::is_top_k(std::span(ids).subspan(first, shape_.top_k), logits, reference::kDotBound * magnitude),
          "the router chose the wrong experts");
      for (int slot = 0; slot < shape_.top_k; ++slot) {
        comparison.add("the weight in slot", slot, shares[first + slot], expected[slot], expected[slot] * magnitude);
      }
    }
    return comparison.result();
  }

  MoeShape shape_;
  Synthetic source_;
  Array<float> input_;
  std::vector<Matrix> copies_;
  Array<float> logits_;
  Array<int32_t> ids_;  // [turn][top_k], as is the next
  Array<float> shares_;
};

Case router_case(MoeShape shape) {
  return {
      .name = fmt::format("moe/router/{}x{}x{}", shape.experts, shape.top_k, shape.hidden),
      .params = {{{"stage", "router"}, {"experts", shape.experts}, {"top_k", shape.top_k}, {"hidden", shape.hidden}}}};
}

Case experts_case(const char* gate_up, const char* down, MoeShape shape) {
  Case item = router_case(shape);
  item.name =
      fmt::format("moe/{}-{}/{}x{}x{}x{}", gate_up, down, shape.experts, shape.top_k, shape.hidden, shape.width);
  item.params.values["stage"] = "experts";
  item.params.values.insert({{"gate_up_format", gate_up}, {"down_format", down}, {"ff", shape.width}});
  return item;
}

class MoeSuite final : public Suite {
 public:
  [[nodiscard]] std::string name() const override { return "moe"; }
  [[nodiscard]] std::string description() const override {
    return "one token's experts: moe/GATEUP-DOWN/EXPERTSxTOPKxHIDDENxFF; and its router";
  }

  [[nodiscard]] std::vector<Case> cases(const RunOptions& /*options*/, const Machine& machine) const override {
    const MoeShape many_small = machine.on_gpus ? MoeShape{256, 8, 2048, 512} : MoeShape{64, 8, 1024, 256};
    const MoeShape few_large = machine.on_gpus ? MoeShape{32, 4, 2880, 2880} : MoeShape{16, 4, 576, 576};
    return {experts_case("q3_k", "q3_k", many_small),
            experts_case("q3_k", "q4_k", many_small),
            experts_case("fp8", "fp8", few_large),
            experts_case("bf16", "bf16", few_large),
            router_case(many_small),
            router_case(few_large)};
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& /*team*/) const override {
    if (item.params.text("stage") == "router") return std::make_unique<Router>(item.params, bench);
    return std::make_unique<Experts>(item.params, bench);
  }
};

}  // namespace

std::unique_ptr<Suite> moe_suite() { return std::make_unique<MoeSuite>(); }

}  // namespace rankbench
