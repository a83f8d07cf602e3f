#include "decode/reference_model.hpp"

#include <cmath>

namespace rankbench {
namespace {

using Vector = ReferenceModel::Vector;

Vector row_of(const Tensor& tensor, int64_t row) {
  return reference::matrix_row(tensor.format, tensor.source, row, tensor.cols);
}

/// weights * input + bias, for one of `stacked` matrices.
Vector project(const LinearTensors& linear, const Vector& input, int which = 0, int stacked = 1) {
  const int64_t rows = linear.weights.rows / stacked;
  Vector output = linear.bias.rows > 0 ? row_of(linear.bias, which) : Vector(rows);
  for (int64_t row = 0; row < rows; ++row) {
    output[row] += reference::dot(row_of(linear.weights, which * rows + row), input).value;
  }
  return output;
}

void add_scaled(Vector& sum, double weight, const Vector& term) {
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += weight * term[i];
}

Vector head_of(const Vector& heads, int64_t head, int dim) {
  return {heads.begin() + head * dim, heads.begin() + (head + 1) * dim};
}

Vector as_cached(Vector values) {
  for (double& value : values) value = round_to_bf16(static_cast<float>(value));
  return values;
}

}  // namespace

ReferenceModel::ReferenceModel(DecodeSpec spec) : spec_(std::move(spec)), tensors_(tensors_of(spec_)) {}

Vector ReferenceModel::embed(int token) const { return row_of(tensors_.embedding, token); }

Vector ReferenceModel::normed(const Vector& stream, const Tensor& gain) const {
  return reference::rms_norm(stream, row_of(gain, 0), spec_.model.norm_epsilon);
}

Vector ReferenceModel::rotated(const Vector& heads, int head, int position) const {
  const int dim = spec_.model.head_dim;
  const Vector frequencies = spec_.model.rope.frequencies(dim);
  const Vector plain = head_of(heads, head, dim);
  Vector turned(dim);
  for (int i = 0; i < dim / 2; ++i) {
    const double cos = spec_.model.rope.amplitude() * std::cos(frequencies[i] * position);
    const double sin = spec_.model.rope.amplitude() * std::sin(frequencies[i] * position);
    turned[i] = plain[i] * cos - plain[i + dim / 2] * sin;
    turned[i + dim / 2] = plain[i + dim / 2] * cos + plain[i] * sin;
  }
  return turned;
}

ReferenceModel::HeadCache& ReferenceModel::cache_of(int layer, int kv_head) {
  HeadCache& cache = caches_[{layer, kv_head}];
  for (auto position = std::ssize(cache.keys); position < spec_.context; ++position) {
    const int64_t row = int64_t{kv_head} * spec_.capacity + position;
    cache.keys.push_back(row_of(tensors_.layers[layer].cached_keys, row));
    cache.values.push_back(row_of(tensors_.layers[layer].cached_values, row));
  }
  return cache;
}

Vector ReferenceModel::attend(int layer, const Vector& stream, int position) {
  const LayerTensors& tensors = tensors_.layers[layer];
  const int dim = spec_.model.head_dim;
  const Vector input = normed(stream, tensors.attention_gain);
  const Vector queries = project(tensors.query, input);
  const Vector keys = project(tensors.key, input);
  const Vector values = project(tensors.value, input);
  for (int kv_head = 0; kv_head < spec_.shard.kv_heads; ++kv_head) {
    HeadCache& cache = cache_of(layer, kv_head);
    cache.keys.push_back(as_cached(rotated(keys, kv_head, position)));
    cache.values.push_back(as_cached(head_of(values, kv_head, dim)));
  }

  const int window = spec_.model.window_of(layer);
  const int first = window > 0 ? std::max(0, position + 1 - window) : 0;
  Vector attended;
  for (int head = 0; head < spec_.shard.heads; ++head) {
    const HeadCache& cache = cache_of(layer, head / (spec_.model.heads / spec_.model.kv_heads));
    const Vector query = rotated(queries, head, position);
    Vector scores;
    for (int seen = first; seen <= position; ++seen) {
      scores.push_back(reference::dot(query, cache.keys.at(seen)).value / std::sqrt(dim));
    }
    if (spec_.model.sinks) scores.push_back(row_of(tensors.sinks, 0)[head]);
    const Vector shares = reference::softmax(scores);
    Vector sum(dim);
    for (int seen = first; seen <= position; ++seen) add_scaled(sum, shares[seen - first], cache.values[seen]);
    attended.insert(attended.end(), sum.begin(), sum.end());
  }
  return attended;
}

Vector ReferenceModel::add_attention(int layer, const Vector& stream, const Vector& attended) const {
  Vector next = stream;
  add_scaled(next, 1, project(tensors_.layers[layer].output, attended));
  return next;
}

Vector ReferenceModel::router_logits(int layer, const Vector& stream) const {
  return project(tensors_.layers[layer].router, normed(stream, tensors_.layers[layer].mlp_gain));
}

Vector ReferenceModel::add_mlp(int layer, const Vector& stream, const std::vector<int>& experts) const {
  const Model& model = spec_.model;
  const LayerTensors& tensors = tensors_.layers[layer];
  const Vector input = normed(stream, tensors.mlp_gain);
  const auto mlp = [&](int expert) {
    const Vector gate_up = project(tensors.gate_up, input, expert, model.stored_mlps());
    Vector activations;
    for (size_t row = 0; row < gate_up.size(); row += 2) {
      activations.push_back(reference::activate(model.activation, gate_up[row], gate_up[row + 1]));
    }
    return project(tensors.down, activations, expert, model.stored_mlps());
  };

  Vector next = stream;
  if (!model.has_experts()) {
    add_scaled(next, 1, mlp(0));
    return next;
  }
  const Vector logits = router_logits(layer, stream);
  Vector chosen;
  for (const int expert : experts) chosen.push_back(logits.at(expert));
  const Vector shares = reference::softmax(chosen);
  for (size_t slot = 0; slot < experts.size(); ++slot) add_scaled(next, shares[slot], mlp(experts[slot]));
  return next;
}

reference::Dot ReferenceModel::logit(const Vector& stream, int64_t token) const {
  return reference::dot(row_of(tensors_.head, token), normed(stream, tensors_.final_gain));
}

Vector ReferenceModel::forward(int token, int position, const Routes& routes, double tie_margin) {
  Vector stream = embed(token);
  for (int layer = 0; layer < spec_.model.layers; ++layer) {
    stream = add_attention(layer, stream, attend(layer, stream, position));
    std::vector<int> experts;
    if (spec_.model.has_experts()) {
      const Vector logits = router_logits(layer, stream);
      const bool follow = !routes.empty() && reference::is_top_k(routes[layer], logits, tie_margin);
      experts = follow ? routes[layer] : reference::top_k(logits, spec_.model.top_k);
    }
    stream = add_mlp(layer, stream, experts);
  }
  return project({tensors_.head, {}}, normed(stream, tensors_.final_gain));
}

}  // namespace rankbench
