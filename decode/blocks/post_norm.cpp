// Gemma's RMSNorm of a block's whole output, which then joins the stream. It needs the sum over the shards, so every
// shard does it after the all-reduce.
#include "kernels/post_norm/post_norm.hpp"

#include "decode/blocks/step_check.hpp"
#include "kernels/post_norm/reference.hpp"

namespace rankbench {
namespace {

class PostNormBlock final : public Block {
 public:
  PostNormBlock(const TensorMaker& make, int index, bool after_mlp)
      : Block(make, index, after_mlp ? "MLP's norm" : "attention's norm"),
        part_(after_mlp ? StepPart::kMlp : StepPart::kProjections) {
    const Model& model = spec->model;
    has_all_reduce = false;
    const std::string module = after_mlp ? "post_feedforward_layernorm" : "post_attention_layernorm";
    gains_ = {make.gain(module, model.hidden)};
    if (after_mlp && model.dense_beside_experts) {
      terms_.insert(terms_.begin(), kDenseTermBuffer);
      for (const char* suffix : {"_1", "_2"}) gains_.push_back(make.gain(module + suffix, model.hidden));
    }
    if (after_mlp && model.layer_scalars) scalar_ = make.gain({all_rows("layer_scalar", 1)}, "");
    scalar_.is_learnt = false;
    memory.a_token = kBf16.row_bytes(model.hidden);
  }

  [[nodiscard]] std::vector<const Tensor*> tensors() const override {
    std::vector<const Tensor*> all{&scalar_};
    for (const Tensor& gain : gains_) all.push_back(&gain);
    return all;
  }

  [[nodiscard]] BlockLaunches prepare(BlockPass& pass) const override {
    const ShardWeights& weights = *pass.shard().weights;
    AddNormed op{.tokens = pass.tokens(),
                 .hidden = spec->model.hidden,
                 .gain = weights.values_of(gains_.front()),
                 .scalar = weights.values_of(scalar_),
                 .norm_epsilon = spec->model.norm_epsilon,
                 .stream = pass.stream()};
    for (size_t i = 0; i < terms_.size(); ++i) op.terms[i] = pass.term(terms_[i]).stream;
    for (size_t i = 1; i < gains_.size(); ++i) op.term_gains[i - 1] = weights.values_of(gains_[i]);
    return {{{part_, pass.shard().device.prepare(op)}}};
  }

  void check(BlockCheck& check) const override {
    const auto terms = each_of(terms_, [&](const char* term) { return check.seen.buffers.at(term); });
    const auto gains = each_of(gains_, [](const Tensor& gain) { return reference::column_of(gain); });
    const double scalar = scalar_.empty() ? 1 : reference::column_of(scalar_).front();
    check.compare("stream after the " + name, check.seen.after,
                  reference::add_normed(check.seen.before, terms, gains, scalar, spec->model.norm_epsilon));
  }

 private:
  StepPart part_;
  std::vector<const char*> terms_{kTermBuffer};
  std::vector<Tensor> gains_;  // as `reference::add_normed` has them
  Tensor scalar_;
};

}  // namespace

std::unique_ptr<Block> post_norm_block(const TensorMaker& make, int layer, bool after_mlp) {
  return std::make_unique<PostNormBlock>(make, layer, after_mlp);
}

}  // namespace rankbench
