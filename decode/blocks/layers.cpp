#include "decode/blocks/layers.hpp"

#include <algorithm>
#include <cmath>

namespace rankbench {

ShardState::ShardState(Device& its_device, DecodeSpec its_spec, std::shared_ptr<const ShardWeights> its_weights)
    : device(its_device),
      spec(std::move(its_spec)),
      weights(its_weights ? std::move(its_weights) : std::make_shared<ShardWeights>(device, spec)),
      cache(device, spec),
      cursor(device, std::vector{Cursor{0, 0}}),
      times_chosen(device, std::vector<uint32_t>(int64_t{spec.model.layers} * spec.model.stored_mlps())) {}

Layers::Layers(const ShardState& state, PassShape pass, bool fp8_inputs)
    : state_(state), pass_(pass), fp8_inputs_(fp8_inputs) {
  const Model& model = state.spec.model;
  const LayerWeights& weights = state.weights->layer(0);
  const int64_t tokens = pass.tokens();
  stream_ = {state.device, tokens * model.hidden};
  qkv_ = {state.device, tokens * weights.qkv.rows};
  attended_ = {state.device, tokens * weights.output.cols};
  router_logits_ = {state.device, tokens * model.stored_mlps()};
  choices_ = {state.device, tokens * model.routed_mlps()};
  activations_ = {state.device, tokens * model.routed_mlps() * weights.down.cols};
  for (int index = 0; index < model.layers; ++index) layers_.push_back(prepare_layer(index));
}

Layers::Layer Layers::prepare_layer(int index) const {
  Device& device = state_.device;
  const Model& model = state_.spec.model;
  const LayerWeights& weights = state_.weights->layer(index);
  const VectorOutput partial_stream{.stream = stream_.data(), .add_to_stream = state_.spec.shard.leads()};
  const auto inputs = [&](const Weights& matrix, const Array<Bf16Bits>& values, const Bf16Bits* gain) {
    return TokenInputs{values.data(), pass_.tokens(), gain, model.norm_epsilon, fp8_inputs_ && matrix.format == kFp8};
  };

  Attention attention = state_.cache.attention(index);
  attention.pass = pass_;
  attention.qkv = qkv_.data();
  attention.query_gain = weights.query_gain;
  attention.key_gain = weights.key_gain;
  attention.norm_epsilon = model.norm_epsilon;
  attention.sinks = weights.sinks;
  attention.cursor = state_.cursor.data();
  attention.out = attended_.data();

  // The MLP first, since it asks for the most scratch memory, which the others then share.
  Layer layer{.router = [] {}};
  FeedForward mlp{
      weights.gate_up,     weights.down,  model.activation, {}, inputs(weights.gate_up, stream_, weights.mlp_gain),
      activations_.data(), partial_stream};
  if (model.has_experts()) {
    mlp.router = {model.experts,         model.top_k,     model.renormalise,
                  router_logits_.data(), choices_.data(), state_.times_chosen.data() + int64_t{index} * model.experts};
  }
  layer.mlp = {mlp, device.prepare(mlp)};
  if (model.has_experts()) {
    layer.router = device.prepare(
        Project{weights.router, inputs(weights.router, stream_, weights.mlp_gain), {.values = router_logits_.data()}});
  }
  layer.qkv = device.prepare(
      Project{weights.qkv, inputs(weights.qkv, stream_, weights.attention_gain), {.values = qkv_.data()}});
  layer.attention = device.prepare(attention);
  const Project output{weights.output, inputs(weights.output, attended_, nullptr), partial_stream};
  layer.output = {output, device.prepare(output)};
  return layer;
}

Launch Layers::embed(const int32_t* ids) const {
  return state_.device.prepare(
      Embed{state_.weights->embedding(), state_.spec.model.hidden, ids, pass_.tokens(), stream_.data()});
}

Launch Layers::sum_stream(Communicator& communicator) const {
  return communicator.all_reduce(stream_.data(), stream_.data(), stream_.size(), kBf16);
}

Launch Layers::write_and_sum(const Term& term, Communicator& communicator) const {
  const Launch fused = communicator.fuse_all_reduce(term.writer);
  return fused ? fused : in_sequence({term.alone, sum_stream(communicator)});
}

Launch Layers::run(Communicator& communicator, StepPart last_part) const {
  std::vector<Launch> launches;
  const auto add = [&](StepPart part, const Launch& launch) {
    if (part <= last_part) launches.push_back(launch);
  };
  const auto end_with = [&](const Term& term) {
    return last_part == StepPart::kAllReduce ? write_and_sum(term, communicator) : term.alone;
  };
  for (const Layer& layer : layers_) {
    add(StepPart::kProjections, layer.qkv);
    add(StepPart::kAttention, layer.attention);
    add(StepPart::kProjections, end_with(layer.output));
    add(StepPart::kMlp, layer.router);
    add(StepPart::kMlp, end_with(layer.mlp));
  }
  return in_sequence(launches);
}

void Layers::restrict_router_to(const std::vector<int>& experts) const {
  const std::vector<float> logits = router_logits_.download(0, state_.spec.model.experts);
  std::vector<float> restricted(logits.size(), -INFINITY);
  if (!state_.spec.model.renormalise) {
    // The others' share of the softmax still counts, so the logits change places instead.
    restricted = logits;
    for (const int expert : experts) {
      int rival = expert;
      for (int other = 0; other < std::ssize(logits); ++other) {
        if (std::find(experts.begin(), experts.end(), other) == experts.end() && restricted[other] > restricted[rival])
          rival = other;
      }
      std::swap(restricted.at(expert), restricted[rival]);
    }
  } else {
    for (const int expert : experts) restricted.at(expert) = logits.at(expert);
  }
  router_logits_.upload(restricted);
}

void Layers::trace(Communicator& communicator, std::vector<TokenTrace>& tokens, const Routes* imposed) const {
  const auto note = [&](const auto& take) {
    for (TokenTrace& token : tokens) take(token, token.layers.back());
  };
  const auto change_stream = [&](StreamTrace LayerTrace::*which, const Launch& launch) {
    note([&](const TokenTrace& token, LayerTrace& seen) { (seen.*which).before = widen(row_of(stream_, token)); });
    launch();
    note([&](const TokenTrace& token, LayerTrace& seen) { (seen.*which).partial = widen(row_of(stream_, token)); });
    sum_stream(communicator)();
    note([&](const TokenTrace& token, LayerTrace& seen) { (seen.*which).after = widen(row_of(stream_, token)); });
  };
  const bool routed = state_.spec.model.has_experts();
  for (size_t index = 0; index < layers_.size(); ++index) {
    const Layer& layer = layers_[index];
    for (TokenTrace& token : tokens) token.layers.emplace_back();
    change_stream(&LayerTrace::attention, in_sequence({layer.qkv, layer.attention, layer.output.alone}));
    layer.router();
    if (routed && imposed != nullptr) restrict_router_to(imposed->at(index));
    change_stream(&LayerTrace::mlp, layer.mlp.alone);
    note([&](const TokenTrace& token, LayerTrace& seen) {
      seen.qkv = widen(row_of(qkv_, token));
      seen.attended = widen(row_of(attended_, token));
      seen.activations = widen(row_of(activations_, token));
      if (routed) seen.router_logits = widen(row_of(router_logits_, token));
      if (routed) seen.experts = row_of(choices_, token);
    });
  }
}

}  // namespace rankbench
