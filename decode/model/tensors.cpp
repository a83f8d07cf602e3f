#include "decode/model/tensors.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/errors.hpp"
#include "decode/model/checkpoint.hpp"
#include "decode/model/stored_tensors.hpp"

namespace rankbench {
namespace {

constexpr float kSmall = 0.1F;            // the deviation of biases, and of gains around 1
constexpr int64_t kHeadStride = 1 << 24;  // rows between heads of the synthetic cache, whatever its capacity

/// Some rows of a whole tensor, and where they go.
struct RowWindow {
  std::string module;
  int whole_rows;
  Slice rows;
  int first_row = 0;
  int row_step = 1;
};

struct Spread {
  float deviation;
  float mean = 0;
};

RowWindow all_rows(const std::string& module, int rows) { return {module, rows, {0, rows}}; }

class TensorMaker {
 public:
  TensorMaker(std::shared_ptr<const DecodeSpec> spec, std::string scope, std::set<std::string>* used)
      : spec_(std::move(spec)), scope_(std::move(scope)), used_(used) {}

  /// A vector if `whole_cols` is 0.
  [[nodiscard]] Tensor table(const std::vector<RowWindow>& windows, const std::string& leaf, int whole_cols, Slice cols,
                             Spread spread, bool of_experts = false) const {
    Tensor tensor{.stacked = of_experts ? spec_->model.experts : 1, .cols = cols.count, .used_cols = cols.count};
    for (const RowWindow& window : windows) tensor.rows = tensor.used_rows += window.rows.count;
    tensor.parts = [=, *this](int which) {
      std::vector<WeightPart> parts;
      for (const RowWindow& window : windows) {
        if (window.rows.count == 0 || cols.count == 0) continue;
        const TensorName name{scope_, window.module, leaf, window.whole_rows, whole_cols, of_experts ? which : -1};
        parts.push_back({source(name, window.rows.first, cols.first, spread), window.rows.count, cols.count,
                         window.first_row, window.row_step});
      }
      return parts;
    };
    return tensor;
  }

  [[nodiscard]] Tensor gain(const std::string& module, int size) const {
    return table({all_rows(module, size)}, ".weight", 0, {0, 1}, {kSmall, 1});
  }

  /// Its outputs have the deviation of its inputs, which keeps activations finite at any depth.
  [[nodiscard]] LinearTensors linear(Format format, const std::vector<RowWindow>& windows, int whole_cols, Slice cols,
                                     bool biased, bool of_experts = false) const {
    LinearTensors tensors{
        table(windows, ".weight", whole_cols, cols, {1 / std::sqrt(static_cast<float>(whole_cols))}, of_experts), {}};
    tensors.weights.format = format;
    if (biased) tensors.bias = table(windows, ".bias", 0, {0, 1}, {kSmall}, of_experts);
    return tensors;
  }

 private:
  [[nodiscard]] WeightSource source(const TensorName& name, int first_row, int first_col, Spread spread) const {
    if (!spec_->model.checkpoint) {
      const uint64_t key =
          named_key(spec_->seed, fmt::format("{}{}{}.{}", name.scope, name.module, name.leaf, name.expert));
      return Synthetic{key, std::max(1, name.cols), spread.deviation, spread.mean, first_row, first_col};
    }
    StoredRows stored = find_stored(spec_->model, name, used_);
    stored.first_row += first_row;
    stored.first_col = first_col;
    return stored;
  }

  std::shared_ptr<const DecodeSpec> spec_;
  std::string scope_;
  std::set<std::string>* used_;
};

/// Kernels pair element i of a head with i + head_dim / 2. Where only the start of a head is rotated, its rows are
/// reordered to suit; scores do not change, since queries and keys are reordered alike.
void add_heads(const Model& model, const std::string& module, int whole_heads, Slice heads, bool rotated,
               std::vector<RowWindow>& windows) {
  const int dim = model.head_dim;
  const auto add = [&](int first, int count) {
    const int place = windows.empty() ? 0 : windows.back().first_row + windows.back().rows.count;
    windows.push_back({module, whole_heads * dim, {first, count}, place});
  };
  const int still = model.rope.still_pairs;
  const int turning = dim / 2 - still;
  if (!rotated || still == 0) return add(heads.first * dim, heads.count * dim);
  for (int head = heads.first; head < heads.first + heads.count; ++head) {
    for (int half = 0; half < 2; ++half) {
      add(head * dim + half * turning, turning);
      add(head * dim + 2 * turning + half * still, still);
    }
  }
}

void add_attention(const TensorMaker& make, const DecodeSpec& spec, LayerTensors& layer) {
  const Model& model = spec.model;
  const Shard& shard = spec.shard;
  const Format format = spec.arm.attention_precision();
  std::vector<RowWindow> qkv;
  add_heads(model, "self_attn.q_proj", model.heads, shard.heads, true, qkv);
  add_heads(model, "self_attn.k_proj", model.kv_heads, shard.kv_heads, true, qkv);
  add_heads(model, "self_attn.v_proj", model.kv_heads, shard.kv_heads, false, qkv);
  layer.attention_gain = make.gain("input_layernorm", model.hidden);
  layer.qkv = make.linear(format, qkv, model.hidden, {0, model.hidden}, model.qkv_bias);
  if (model.head_norms) {
    layer.query_gain = make.gain("self_attn.q_norm", model.head_dim);
    layer.key_gain = make.gain("self_attn.k_norm", model.head_dim);
  }
  if (model.sinks) layer.sinks = make.table({{"self_attn.sinks", model.heads, shard.heads}}, "", 0, {0, 1}, {1, 3});
  layer.output = make.linear(format, {all_rows("self_attn.o_proj", model.hidden)}, model.heads * model.head_dim,
                             {shard.heads.first * model.head_dim, shard.heads.count * model.head_dim},
                             model.output_bias && shard.leads());
}

void add_mlp(const TensorMaker& make, const DecodeSpec& spec, LayerTensors& layer) {
  const Model& model = spec.model;
  const Shard& shard = spec.shard;
  const Slice hidden{0, model.hidden};
  layer.mlp_gain = make.gain("post_attention_layernorm", model.hidden);
  if (model.has_experts())
    layer.router = make.linear(kBf16, {all_rows("mlp.router", model.experts)}, model.hidden, hidden, model.mlp_bias);
  std::vector<RowWindow> gate_up{{"mlp.gate_proj", model.mlp_width, shard.mlp, 0, 2},
                                 {"mlp.up_proj", model.mlp_width, shard.mlp, 1, 2}};
  if (model.family == "gpt_oss")
    gate_up = {{"mlp.gate_up_proj", 2 * model.mlp_width, {2 * shard.mlp.first, 2 * shard.mlp.count}}};
  layer.gate_up = make.linear(spec.arm.precision, gate_up, model.hidden, hidden, model.mlp_bias, model.has_experts());
  layer.down = make.linear(spec.arm.precision, {all_rows("mlp.down_proj", model.hidden)}, model.mlp_width, shard.mlp,
                           model.mlp_bias && shard.leads(), model.has_experts());
  layer.gate_up.weights.rows = layer.gate_up.bias.rows = 2 * shard.mlp_width;
  layer.down.weights.cols = shard.mlp_width;
}

ModelTensors make_tensors(const DecodeSpec& spec, std::set<std::string>* used) {
  const Model& model = spec.model;
  const auto shared_spec = std::make_shared<const DecodeSpec>(spec);
  const TensorMaker make(shared_spec, "", used);
  const Slice hidden{0, model.hidden};
  const Spread of_head{1 / std::sqrt(static_cast<float>(model.hidden))};
  const char* embedding = "model.embed_tokens";

  ModelTensors tensors;
  // A large tied embedding would make each token predict itself.
  tensors.embedding = make.table({all_rows(embedding, model.vocabulary)}, ".weight", model.hidden, hidden,
                                 model.tied_head ? of_head : Spread{1});
  for (int index = 0; index < model.layers; ++index) {
    const TensorMaker make_in_layer(shared_spec, fmt::format("model.layers.{}.", index), used);
    add_attention(make_in_layer, spec, tensors.layers.emplace_back());
    add_mlp(make_in_layer, spec, tensors.layers.back());
  }
  tensors.final_gain = make.gain("model.norm", model.hidden);
  tensors.head = make.table({{model.tied_head ? embedding : "lm_head", model.vocabulary, spec.shard.vocabulary}},
                            ".weight", model.hidden, hidden, of_head);
  tensors.head.format = spec.arm.head_precision();
  tensors.head_is_embedding = model.tied_head && tensors.head.format == kBf16;
  return tensors;
}

}  // namespace

std::vector<const Tensor*> LayerTensors::shared() const {
  return {&attention_gain, &qkv.weights, &qkv.bias, &query_gain,     &key_gain,   &sinks,
          &output.weights, &output.bias, &mlp_gain, &router.weights, &router.bias};
}

ModelTensors tensors_of(const DecodeSpec& spec) { return make_tensors(spec, nullptr); }

void check_tensors(const Model& model) {
  std::set<std::string> used{"lm_head.weight"};  // a tied model may store a copy
  const ModelTensors tensors = make_tensors({.model = model, .shard = shard_of(model, {}, 0)}, &used);
  const auto look_up = [](const std::vector<const Tensor*>& list) {
    for (const Tensor* tensor : list) {
      for (int which = 0; which < tensor->stacked; ++which) tensor->parts(which);
    }
  };
  look_up({&tensors.embedding, &tensors.final_gain, &tensors.head});
  for (const LayerTensors& layer : tensors.layers) {
    look_up(layer.shared());
    look_up(layer.of_mlps());
  }
  for (const auto& [name, tensor] : model.checkpoint->tensors()) {
    if (used.contains(name) || (!name.ends_with(".weight") && !name.ends_with(".bias"))) continue;
    throw UsageError(
        fmt::format("the tensor {:.200} in {} has no place in the model that the config describes", name, tensor.file));
  }
}

int synthetic_token(const DecodeSpec& spec, int sequence, int position) {
  return static_cast<int>(random_bits(random_bits(named_key(spec.seed, "tokens"), sequence), position) %
                          spec.model.vocabulary);
}

Synthetic synthetic_cache(const DecodeSpec& spec, int layer, int sequence, bool of_values) {
  return {.key = named_key(spec.seed, fmt::format("cache.{}.{}.{}", layer, sequence, of_values)),
          .global_cols = spec.model.head_dim,
          .deviation = of_values ? 1 : static_cast<float>(spec.model.rope.amplitude),
          .first_row = spec.shard.kv_heads.first * kHeadStride,
          .rows_taken = spec.capacity,
          .rows_apart = kHeadStride};
}

}  // namespace rankbench
