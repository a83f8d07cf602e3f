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
  MlpBlock(const TensorMaker& make, int index, bool routes) : Block(make, index, "MLP"), routes_(routes) {
    const Model& model = spec->model;
    const bool is_among_experts = model.has_experts() && !routes_;
    if (is_among_experts) name = "dense MLP";
    const int width = is_among_experts ? model.dense_width : model.mlp_width;
    const MlpShare share = mlp_share(width, spec->arm, spec->shard.index);
    const Slice hidden{0, model.hidden};
    const bool is_second = routes_ && model.dense_beside_experts;
    const char* usual_gain = model.post_norms ? "pre_feedforward_layernorm" : "post_attention_layernorm";
    gain_ = make.gain(is_second ? "pre_feedforward_layernorm_2" : usual_gain, model.hidden);
    if (routes_) describe_router(make);
    const std::string module = is_second ? "experts." : "mlp.";
    std::vector<RowWindow> gate_up{{module + "gate_proj", width, share.columns, 0, 2},
                                   {module + "up_proj", width, share.columns, 1, 2}};
    if (model.family == "gpt_oss")
      gate_up = {{"mlp.gate_up_proj", 2 * width, {2 * share.columns.first, 2 * share.columns.count}}};
    gate_up_ = make.linear(spec->arm.precision, gate_up, model.hidden, hidden, model.mlp_bias, routes_);
    down_ = make.linear(spec->arm.precision, {all_rows(module + "down_proj", model.hidden)}, width, share.columns,
                        model.mlp_bias && spec->shard.leads(), routes_);
    gate_up_.weights.rows = gate_up_.bias.rows = 2 * share.width;
    down_.weights.cols = share.width;

    const int64_t rows = 2 * share.width + model.hidden;
    const bool is_mxfp4 = spec->arm.precision == kMxfp4;  // a GPU rounds its rows up
    const int64_t zeros = spec->arm.precision.matrix_bytes(3 * (share.width - share.columns.count), model.hidden);
    memory = {.padding = down_.weights.stacked * (zeros + (is_mxfp4 ? 16 * rows : 0)),
              .a_token = down_.weights.read * (6 * rows + (routes_ ? 4 * model.hidden : 0)) +
                         int64_t{8} * router_.weights.rows};
  }

  [[nodiscard]] std::vector<const Tensor*> tensors() const override {
    return {&gain_,         &router_gain_,  &expert_scales_, &router_.weights, &router_.bias, &gate_up_.weights,
            &gate_up_.bias, &down_.weights, &down_.bias};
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
                    pass.term(model.dense_beside_experts && !routes_ ? kDenseTermBuffer : kTermBuffer)};
    if (!routes_) return {{{StepPart::kMlp, device.prepare(mlp)}}, mlp};

    auto* logits = pass.buffer<float>("logits", router_.weights.rows);
    mlp.router = {.experts = model.stored_mlps(),
                  .top_k = model.routed_mlps(),
                  .renormalise = model.renormalise,
                  .logits = logits,
                  .choices = pass.buffer<int32_t>(kExpertsBuffer, model.routed_mlps()),
                  .times_chosen = pass.times_chosen(),
                  .shares_last = model.shared_expert,
                  .expert_scales = weights.values_of(expert_scales_)};
    const Launch run_experts = device.prepare(mlp);  // first, so that the router shares its scratch memory
    const Launch score =
        device.prepare(Project{weights.of(router_), pass.normed_stream(router_, router_gain()), {.values = logits}});
    const auto impose = [&device, logits, router = mlp.router](std::span<const int> experts) {
      std::vector<float> own(router.routed_experts());
      device.copy(own.data(), logits, kF32.row_bytes(std::ssize(own)));
      device.copy(logits, restricted_to(experts, own, router.renormalise).data(), kF32.row_bytes(std::ssize(own)));
    };
    return {{{StepPart::kMlp, score}, {StepPart::kMlp, run_experts}}, mlp, {}, impose};
  }

  void check(BlockCheck& check) const override {
    if (!routes_) return check_experts(check, {0}, {1});
    const Vector& logits = check.seen.buffers.at("logits");
    const Vector& choices = check.seen.buffers.at(kExpertsBuffer);
    const std::vector<int> experts(choices.begin(), choices.end());
    check.compare_projection("router", router_, router_gain(), logits);
    const Model& model = spec->model;
    const Vector routed_logits(logits.begin(), logits.begin() + model.experts);
    const std::vector<int> routed(experts.begin(), experts.begin() + model.top_k);
    const bool is_right =
        reference::is_top_k(routed, routed_logits, 0) && (!model.shared_expert || experts.back() == model.experts);
    check.require(is_right, "router chose the wrong experts");
    if (!is_right) return;
    Vector shares = reference::expert_weights(routed_logits, routed, model.renormalise);
    const Vector scales = reference::column_of(expert_scales_);
    for (size_t slot = 0; !scales.empty() && slot < shares.size(); ++slot) shares[slot] *= scales[routed[slot]];
    if (model.shared_expert) shares.push_back(reference::sigmoid(logits[model.experts]));
    check_experts(check, experts, shares);
  }

 private:
  void describe_router(const TensorMaker& make) {
    const Model& model = spec->model;
    std::vector<RowWindow> rows{all_rows(model.dense_beside_experts ? "router.proj" : "mlp.router", model.experts)};
    if (model.shared_expert) append_rows("mlp.shared_expert_gate", 1, {0, 1}, rows);
    router_ = make.linear(kBf16, rows, model.hidden, {0, model.hidden}, model.mlp_bias);
    router_.weights.rows = Router{.experts = model.stored_mlps(), .shares_last = model.shared_expert}.logit_pitch();
    if (!model.dense_beside_experts) return;
    router_gain_ = make.gain({all_rows("router.scale", model.hidden)}, "");
    expert_scales_ = make.gain({all_rows("router.per_expert_scale", model.experts)}, "");
  }

  [[nodiscard]] const Tensor& router_gain() const { return router_gain_.empty() ? gain_ : router_gain_; }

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

  bool routes_;
  Tensor gain_;
  Tensor router_gain_;
  Tensor expert_scales_;
  LinearTensors router_;
  LinearTensors gate_up_;  // even rows are gates
  LinearTensors down_;
};

}  // namespace

std::unique_ptr<Block> mlp_block(const TensorMaker& make, int layer, bool of_experts) {
  return std::make_unique<MlpBlock>(make, layer, of_experts);
}

}  // namespace rankbench
