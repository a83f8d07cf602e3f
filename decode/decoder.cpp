#include "decode/decoder.hpp"

#include <algorithm>
#include <cmath>

#include "core/units.hpp"

namespace rankbench {

Decoder::Decoder(Device& device, DecodeSpec spec)
    : device_(device),
      spec_(std::move(spec)),
      weights_(device, tensors_of(spec_)),
      rotation_(device, spec_.model.rope.table(spec_.model.head_dim, spec_.capacity)),
      state_(device, std::vector{DecodeState{0, 0}}),
      stream_(device, spec_.model.hidden),
      qkv_(device, weights_.layer(0).qkv.matrix.rows),
      attended_(device, weights_.layer(0).output.matrix.cols),
      router_logits_(device, spec_.model.stored_mlps()),
      expert_ids_(device, spec_.model.routed_mlps()),
      expert_weights_(device, spec_.model.routed_mlps()),
      times_chosen_(device, int64_t{spec_.model.layers} * spec_.model.stored_mlps()),
      activations_(device, int64_t{spec_.model.routed_mlps()} * spec_.shard.mlp_width),
      logits_(device, spec_.shard.vocabulary),
      candidates_(device, int64_t{spec_.shard.degree} * kCandidatesPerShard) {
  const Shard& shard = spec_.shard;
  times_chosen_.fill_bytes(0);
  candidates_.fill_bytes(0);  // so that shards that never answer propose nothing
  embed_ = device.prepare(Embed{weights_.embedding(), spec_.model.hidden, state_.data(), stream_.data()});
  for (int index = 0; index < spec_.model.layers; ++index) layers_.push_back(prepare_layer(index));
  uint64_t* own_candidates = candidates_.data() + int64_t{shard.index} * kCandidatesPerShard;
  head_ = in_sequence(
      {device.prepare(Matvec{weights_.head(), normed_stream(weights_.final_gain()), {.values = logits_.data()}}),
       device.prepare(
           ProposeTokens{logits_.data(), shard.vocabulary, shard.index * shard.vocabulary, own_candidates})});
  advance_ = device.prepare(AdvanceToken{candidates_.data(), static_cast<int>(candidates_.size()), state_.data()});
}

int64_t Decoder::bytes_needed(const Device& device, const DecodeSpec& spec) {
  const Footprint footprint = footprint_of(spec);
  // Of all matrices, only a shard of `down` can have a width that the device pads.
  const int width = spec.shard.mlp_width;
  const int64_t down_rows = int64_t{spec.model.layers} * spec.model.stored_mlps() * spec.model.hidden;
  const int64_t padding =
      device.packed_bytes(spec.precision, down_rows, width) - down_rows * spec.precision.row_bytes(width);
  const int64_t workspace = device.info().is_gpu() ? kGiB : 2 * Matrix::kStagingBytes;  // NCCL, graphs, staging
  return footprint.weight_bytes + footprint.cache_bytes + padding + workspace;
}

VectorInput Decoder::normed_stream(const Bf16Bits* gain) const {
  return {.stream = stream_.data(), .norm_gain = gain, .norm_epsilon = spec_.model.norm_epsilon};
}

Decoder::Layer Decoder::prepare_layer(int index) {
  const Model& model = spec_.model;
  const LayerWeights& weights = weights_.layer(index);
  const VectorOutput partial_stream{.stream = stream_.data(), .add_to_stream = spec_.shard.leads()};
  const VectorInput mlp_input = normed_stream(weights.mlp_gain);
  const Attention attention{.heads = spec_.shard.heads,
                            .kv_heads = spec_.shard.kv_heads,
                            .head_dim = model.head_dim,
                            .capacity = spec_.capacity,
                            .window = model.window_of(index),
                            .qkv = qkv_.data(),
                            .rotation = rotation_.data(),
                            .sinks = weights.sinks,
                            .keys = weights.keys,
                            .values = weights.values,
                            .state = state_.data(),
                            .out = attended_.data()};
  GatedMlp mlp{weights.gate_up, weights.down, model.activation, {}, mlp_input, activations_.data(), partial_stream};

  Layer layer;
  layer.attention =
      in_sequence({device_.prepare(Matvec{weights.qkv, normed_stream(weights.attention_gain), {.values = qkv_.data()}}),
                   device_.prepare(attention),
                   device_.prepare(Matvec{weights.output, {.values = attended_.data()}, partial_stream})});
  if (!model.has_experts()) return {layer.attention, [] {}, device_.prepare(mlp)};

  mlp.routing = {model.experts, model.top_k, expert_ids_.data(), expert_weights_.data()};
  const TopK top_k{router_logits_.data(), mlp.routing, times_chosen_.data() + int64_t{index} * model.experts};
  layer.router = device_.prepare(Matvec{weights.router, mlp_input, {.values = router_logits_.data()}});
  layer.mlp = in_sequence({device_.prepare(top_k), device_.prepare(mlp)});
  return layer;
}

Launch Decoder::sum_stream(Communicator& communicator) const {
  return communicator.all_reduce(stream_.data(), stream_.data(), stream_.size(), kBf16);
}

Launch Decoder::choose_token(Communicator& communicator) const {
  return in_sequence(
      {head_, communicator.all_gather(candidates_.data(), kCandidatesPerShard * sizeof(uint64_t)), advance_});
}

Launch Decoder::record_step(Communicator& communicator) {
  std::vector<Launch> step{embed_};
  for (const Layer& layer : layers_) {
    step.insert(step.end(),
                {layer.attention, sum_stream(communicator), layer.router, layer.mlp, sum_stream(communicator)});
  }
  step.push_back(choose_token(communicator));
  return device_.record(step);
}

void Decoder::restrict_router_to(const std::vector<int>& experts) const {
  const std::vector<float> logits = router_logits_.download();
  std::vector<float> restricted(logits.size(), -INFINITY);
  for (const int expert : experts) restricted.at(expert) = logits.at(expert);
  router_logits_.upload(restricted);
}

StepTrace Decoder::trace_step(Communicator& communicator, const Routes* imposed) {
  const bool routed = spec_.model.has_experts();
  StepTrace trace{.before = state()};
  embed_();
  for (const Layer& layer : layers_) {
    LayerTrace& seen = trace.layers.emplace_back();
    seen.input = widen(stream_.download());
    layer.attention();
    sum_stream(communicator)();
    seen.attended = widen(attended_.download());
    seen.after_attention = widen(stream_.download());
    layer.router();
    if (routed) seen.router_logits = widen(router_logits_.download());
    if (routed && imposed != nullptr) restrict_router_to(imposed->at(trace.routes.size()));
    layer.mlp();
    sum_stream(communicator)();
    seen.output = widen(stream_.download());
    trace.routes.push_back(routed ? expert_ids_.download() : std::vector<int>{});
  }
  choose_token(communicator)();
  trace.logits = logits_.download();
  trace.after = state();
  return trace;
}

double Decoder::take_distinct_experts() {
  const std::vector<uint32_t> counts = times_chosen_.download();
  times_chosen_.fill_bytes(0);
  return static_cast<double>(std::ssize(counts) - std::count(counts.begin(), counts.end(), 0U)) / spec_.model.layers;
}

}  // namespace rankbench
