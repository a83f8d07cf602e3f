// A gated MLP after an RMSNorm: dense, or with a router and experts.
#include <cmath>

#include "decode/blocks/step_check.hpp"
#include "kernels/moe/reference.hpp"

namespace rankbench {
namespace {

using reference::Vector;

/// Logits under which a router chooses these experts, as near to its own as that allows.
std::vector<float> restricted_to(std::span<const int> experts, std::vector<float> logits, bool renormalise) {
  const auto is_other = [&](int expert) { return std::ranges::count(experts, expert) == 0; };
  // Where the others' share of the softmax still counts, logits change places instead of vanishing.
  for (const int expert : renormalise ? std::span<const int>() : experts) {
    int rival = expert;
    for (int other = 0; other < std::ssize(logits); ++other) {
      if (is_other(other) && logits[other] > logits[rival]) rival = other;
    }
    std::swap(logits.at(expert), logits[rival]);
  }
  for (int other = 0; renormalise && other < std::ssize(logits); ++other) {
    if (is_other(other)) logits[other] = -INFINITY;
  }
  return logits;
}

class MlpBlock final : public Block {
 public:
  MlpBlock(const TensorMaker& make, int index) : Block(make, index, "MLP") {
    const Model& model = spec->model;
    const bool is_among_experts = model.dense_layers.contains(index);
    if (is_among_experts) name = "dense MLP";
    routes_ = model.has_experts() && !is_among_experts;
    const int width = is_among_experts ? model.dense_width : model.mlp_width;
    const MlpShare share = mlp_share(width, spec->arm, spec->shard.index);
    const Slice hidden{0, model.hidden};
    gain_ = make.gain("post_attention_layernorm", model.hidden);
    if (routes_)
      router_ = make.linear(kBf16, {all_rows("mlp.router", model.experts)}, model.hidden, hidden, model.mlp_bias);
    std::vector<RowWindow> gate_up{{"mlp.gate_proj", width, share.columns, 0, 2},
                                   {"mlp.up_proj", width, share.columns, 1, 2}};
    if (model.family == "gpt_oss")
      gate_up = {{"mlp.gate_up_proj", 2 * width, {2 * share.columns.first, 2 * share.columns.count}}};
    gate_up_ = make.linear(spec->arm.precision, gate_up, model.hidden, hidden, model.mlp_bias, routes_);
    down_ = make.linear(spec->arm.precision, {all_rows("mlp.down_proj", model.hidden)}, width, share.columns,
                        model.mlp_bias && spec->shard.leads(), routes_);
    gate_up_.weights.rows = gate_up_.bias.rows = 2 * share.width;
    down_.weights.cols = share.width;

    const int64_t rows = 2 * share.width + model.hidden;
    const bool is_mxfp4 = spec->arm.precision == kMxfp4;  // a GPU rounds its rows up
    const int64_t zeros = spec->arm.precision.matrix_bytes(3 * (share.width - share.columns.count), model.hidden);
    memory = {.padding = down_.weights.stacked * (zeros + (is_mxfp4 ? 16 * rows : 0)),
              .a_token = down_.weights.read * (6 * rows + (routes_ ? 4 * model.hidden : 0))};
  }

  [[nodiscard]] std::vector<const Tensor*> tensors() const override {
    return {&gain_, &router_.weights, &router_.bias, &gate_up_.weights, &gate_up_.bias, &down_.weights, &down_.bias};
  }

  [[nodiscard]] BlockLaunches prepare(BlockPass& pass) const override {
    const Model& model = spec->model;
    Device& device = pass.shard().device;
    const ShardWeights& weights = *pass.shard().weights;
    FeedForward mlp{weights.of(gate_up_),
                    weights.of(down_),
                    model.activation,
                    {},
                    pass.normed_stream(gate_up_, gain_),
                    pass.buffer<Bf16Bits>("activations", int64_t{down_.weights.read} * down_.weights.cols),
                    pass.term()};
    if (!routes_) return {{{StepPart::kMlp, device.prepare(mlp)}}, mlp};

    auto* logits = pass.buffer<float>("logits", model.experts);
    mlp.router = {
        model.experts,      model.top_k, model.renormalise, logits, pass.buffer<int32_t>(kExpertsBuffer, model.top_k),
        pass.times_chosen()};
    const Launch run_experts = device.prepare(mlp);  // first, so that the router shares its scratch memory
    const Launch score =
        device.prepare(Project{weights.of(router_), pass.normed_stream(router_, gain_), {.values = logits}});
    const auto impose = [&device, logits, router = mlp.router](std::span<const int> experts) {
      std::vector<float> own(router.experts);
      device.copy(own.data(), logits, kF32.row_bytes(router.experts));
      device.copy(logits, restricted_to(experts, own, router.renormalise).data(), kF32.row_bytes(router.experts));
    };
    return {{{StepPart::kMlp, score}, {StepPart::kMlp, run_experts}}, mlp, impose};
  }

  void check(BlockCheck& check) const override {
    if (!routes_) return check_experts(check, {0}, {1});
    const Vector& logits = check.seen.buffers.at("logits");
    const Vector& choices = check.seen.buffers.at(kExpertsBuffer);
    const std::vector<int> experts(choices.begin(), choices.end());
    check.compare_projection("router", router_, gain_, logits);
    const bool is_routed = reference::is_top_k(experts, logits, 0);
    check.require(is_routed, "router chose the wrong experts");
    if (is_routed) check_experts(check, experts, reference::expert_weights(logits, experts, spec->model.renormalise));
  }

 private:
  void check_experts(BlockCheck& check, const std::vector<int>& experts, const Vector& shares) const {
    const int64_t width = down_.weights.cols;
    const std::vector<int64_t> columns = check.rows_of(width);
    const std::vector<int64_t> rows = check.rows_of(spec->model.hidden);
    std::vector<int64_t> pairs;
    for (const int64_t column : columns) pairs.insert(pairs.end(), {2 * column, 2 * column + 1});

    Vector sum(rows.size());
    for (int64_t slot = 0; slot < std::ssize(experts); ++slot) {
      const Vector gate_up = check.product(gate_up_, experts[slot], check.seen.before, gain_, pairs);
      Vector expected;
      for (size_t i = 0; i < pairs.size(); i += 2)
        expected.push_back(reference::activate(spec->model.activation, gate_up[i], gate_up[i + 1]));
      const auto first = check.seen.buffers.at("activations").begin() + slot * width;
      const Vector activations(first, first + width);
      check.compare("activations", activations, expected, columns);

      const Vector down = check.product(down_, experts[slot], activations, {}, rows);
      for (size_t i = 0; i < sum.size(); ++i) sum[i] += shares[slot] * down[i];
    }
    check.compare_term(sum);
  }

  bool routes_ = false;
  Tensor gain_;
  LinearTensors router_;
  LinearTensors gate_up_;  // even rows are gates
  LinearTensors down_;
};

}  // namespace

std::unique_ptr<Block> mlp_block(const TensorMaker& make, int layer) { return std::make_unique<MlpBlock>(make, layer); }

}  // namespace rankbench
