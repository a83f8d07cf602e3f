#include "decode/tensors.hpp"

#include <cmath>

namespace rankbench {
namespace {

constexpr float kSmall = 0.1F;            // the deviation of biases, and of gains around 1
constexpr int64_t kHeadStride = 1 << 24;  // rows between heads of the synthetic cache, whatever its capacity

/// A stretch of one axis.
struct Slice {
  int whole;
  int first;
  int count;
};

Slice all(int count) { return {count, 0, count}; }

class TensorMaker {
 public:
  TensorMaker(const DecodeSpec& spec, std::string prefix) : spec_(spec), prefix_(std::move(prefix)) {}

  [[nodiscard]] Slice part(int count_each) const {
    return {count_each * spec_.shard.degree, count_each * spec_.shard.index, count_each};
  }

  [[nodiscard]] Tensor table(const std::string& name, int stacked, Slice rows, Slice cols, float deviation,
                             float mean = 0) const {
    const Synthetic source{named_key(spec_.seed, prefix_ + name),
                           cols.whole,
                           deviation,
                           mean,
                           rows.first,
                           cols.first,
                           rows.count,
                           rows.whole};
    return {kBf16, source, int64_t{stacked} * rows.count, cols.count};
  }

  [[nodiscard]] Tensor gain(const std::string& name) const {
    return table(name, 1, all(1), all(spec_.model.hidden), kSmall, 1);
  }

  /// Its outputs have the deviation of its inputs, which keeps activations finite at any depth.
  [[nodiscard]] LinearTensors linear(const std::string& name, Format format, int stacked, Slice rows,
                                     Slice cols) const {
    LinearTensors tensors{table(name, stacked, rows, cols, 1 / std::sqrt(static_cast<float>(cols.whole))), {}};
    tensors.weights.format = format;
    // Shards of the columns are summed, and must bring the bias only once.
    if (spec_.model.biases && cols.first == 0) tensors.bias = table(name + ".bias", stacked, all(1), rows, kSmall);
    return tensors;
  }

  [[nodiscard]] Tensor cache(const std::string& name, float deviation) const {
    Tensor tensor = table(name, spec_.shard.kv_heads, all(spec_.capacity), all(spec_.model.head_dim), deviation);
    tensor.source.first_row = part(spec_.shard.kv_heads).first * kHeadStride;
    tensor.source.rows_apart = kHeadStride;
    return tensor;
  }

 private:
  const DecodeSpec& spec_;
  std::string prefix_;
};

LayerTensors layer_tensors(const DecodeSpec& spec, int layer) {
  const Model& model = spec.model;
  const Shard& shard = spec.shard;
  const TensorMaker make(spec, "layer" + std::to_string(layer) + ".");
  const Slice hidden = all(model.hidden);
  const Slice queries = make.part(shard.heads * model.head_dim);
  const Slice keys = make.part(shard.kv_heads * model.head_dim);
  const int mlps = model.stored_mlps();
  return {.attention_gain = make.gain("attention_gain"),
          .query = make.linear("query", spec.precision, 1, queries, hidden),
          .key = make.linear("key", spec.precision, 1, keys, hidden),
          .value = make.linear("value", spec.precision, 1, keys, hidden),
          .sinks = model.sinks ? make.table("sinks", 1, all(1), make.part(shard.heads), 1, 3) : Tensor{},
          .output = make.linear("output", spec.precision, 1, hidden, queries),
          .mlp_gain = make.gain("mlp_gain"),
          .router = model.has_experts() ? make.linear("router", kBf16, 1, all(model.experts), hidden) : LinearTensors{},
          .gate_up = make.linear("gate_up", spec.precision, mlps, make.part(2 * shard.mlp_width), hidden),
          .down = make.linear("down", spec.precision, mlps, hidden, make.part(shard.mlp_width)),
          .cached_keys = make.cache("cached_keys", static_cast<float>(model.rope.amplitude())),
          .cached_values = make.cache("cached_values", 1)};
}

}  // namespace

ModelTensors tensors_of(const DecodeSpec& spec) {
  const Model& model = spec.model;
  const TensorMaker make(spec, "");
  ModelTensors tensors;
  tensors.embedding = make.table("embedding", 1, all(model.vocabulary), all(model.hidden), 1);
  for (int layer = 0; layer < model.layers; ++layer) tensors.layers.push_back(layer_tensors(spec, layer));
  tensors.final_gain = make.gain("final_gain");
  tensors.head = make.linear("head", kBf16, 1, make.part(spec.shard.vocabulary), all(model.hidden)).weights;
  return tensors;
}

int synthetic_token(const DecodeSpec& spec, int position) {
  return static_cast<int>(random_bits(named_key(spec.seed, "tokens"), position) % spec.model.vocabulary);
}

Footprint footprint_of(const DecodeSpec& spec) {
  const ModelTensors tensors = tensors_of(spec);
  Footprint sum;
  const auto add = [&](const Tensor& tensor, int read = 1, int of = 1) {
    sum.parameters += tensor.elements();
    sum.parameters_per_token += tensor.elements() / of * read;
    sum.weight_bytes += tensor.bytes();
    sum.weight_bytes_per_token += tensor.bytes() / of * read;
  };
  add(tensors.embedding, 0);
  add(tensors.final_gain);
  add(tensors.head);
  for (const LayerTensors& layer : tensors.layers) {
    for (const Tensor& tensor : {layer.attention_gain, layer.sinks, layer.mlp_gain}) add(tensor);
    for (const LinearTensors& linear : {layer.query, layer.key, layer.value, layer.output, layer.router}) {
      add(linear.weights);
      add(linear.bias);
    }
    for (const Tensor& tensor : {layer.gate_up.weights, layer.gate_up.bias, layer.down.weights, layer.down.bias}) {
      add(tensor, spec.model.routed_mlps(), spec.model.stored_mlps());
    }
    sum.cache_bytes += layer.cached_keys.bytes() + layer.cached_values.bytes();
  }
  return sum;
}

}  // namespace rankbench
