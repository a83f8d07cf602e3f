#include "decode/model/tensors.hpp"

#include <fmt/format.h>

#include <cmath>

#include "decode/model/stored_tensors.hpp"

namespace rankbench {
namespace {

constexpr float kSmall = 0.1F;  // the deviation of biases, and of gains around 1

}  // namespace

TensorMaker TensorMaker::in_layer(int layer) const {
  TensorMaker maker = *this;
  maker.scope_ = fmt::format("model.layers.{}.", layer);
  return maker;
}

Tensor TensorMaker::table(const std::vector<RowWindow>& windows, const std::string& leaf, int whole_cols, Slice cols,
                          Spread spread, bool of_experts) const {
  Tensor tensor{.name = scope_ + windows.front().module + leaf,
                .stacked = of_experts ? spec_->model.stored_mlps() : 1,
                .read = of_experts ? spec_->model.routed_mlps() : 1,
                .cols = cols.count,
                .used_cols = cols.count};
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

Tensor TensorMaker::gain(const std::string& module, int size) const {
  return gain({all_rows(module, size)}, ".weight");
}

Tensor TensorMaker::gain(const std::vector<RowWindow>& windows, const std::string& leaf, float mean) const {
  return table(windows, leaf, 0, {0, 1}, {kSmall * mean, mean});
}

LinearTensors TensorMaker::linear(Format format, const std::vector<RowWindow>& windows, int whole_cols, Slice cols,
                                  bool biased, bool of_experts) const {
  LinearTensors tensors{
      table(windows, ".weight", whole_cols, cols, {1 / std::sqrt(static_cast<float>(whole_cols))}, of_experts), {}};
  tensors.weights.format = format;
  if (biased) tensors.bias = table(windows, ".bias", 0, {0, 1}, {kSmall}, of_experts);
  return tensors;
}

WeightSource TensorMaker::source(const TensorName& name, int first_row, int first_col, Spread spread) const {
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

EndTensors::EndTensors(const TensorMaker& make) {
  const DecodeSpec& spec = *make.spec();
  const Model& model = spec.model;
  const Slice hidden{0, model.hidden};
  const Spread of_head{1 / std::sqrt(static_cast<float>(model.hidden))};
  const char* table = "model.embed_tokens";
  // A large tied embedding would make each token predict itself.
  embedding = make.table({all_rows(table, model.vocabulary)}, ".weight", model.hidden, hidden,
                         model.tied_head ? of_head : Spread{1});
  final_gain = make.gain("model.norm", model.hidden);
  head = make.table({{model.tied_head ? table : "lm_head", model.vocabulary, spec.shard.vocabulary}}, ".weight",
                    model.hidden, hidden, of_head);
  head.format = spec.arm.head_precision();
  head_is_embedding = model.tied_head && head.format == kBf16;
}

int synthetic_token(const DecodeSpec& spec, int sequence, int position) {
  return static_cast<int>(random_bits(random_bits(named_key(spec.seed, "tokens"), sequence), position) %
                          spec.model.vocabulary);
}

}  // namespace rankbench
