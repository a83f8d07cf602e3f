// One shard's matrices, as windows of the model's synthetic or stored tensors. Nothing here allocates or reads weights.
#pragma once

#include <functional>

#include "decode/model/shard.hpp"

namespace rankbench {

/// A vector is one column. A tensor that the model or the shard does not have is empty.
struct Tensor {
  Format format = kBf16;
  int stacked = 0;  // matrices, one for each expert
  int rows = 0;     // of each, with padding
  int cols = 0;
  int used_rows = 0;  // without it
  int used_cols = 0;
  std::function<std::vector<WeightPart>(int which)> parts;

  [[nodiscard]] bool empty() const { return stacked == 0; }
  [[nodiscard]] int64_t elements() const { return int64_t{stacked} * used_rows * used_cols; }

  /// The format's own size.
  [[nodiscard]] int64_t bytes() const {
    return format.matrix_bytes(int64_t{stacked} * used_rows, round_up(used_cols, format.block_cols()));
  }
};

struct LinearTensors {
  Tensor weights;
  Tensor bias;
};

struct LayerTensors {
  Tensor attention_gain;
  LinearTensors qkv;
  Tensor query_gain;
  Tensor key_gain;
  Tensor sinks;
  LinearTensors output;
  Tensor mlp_gain;
  LinearTensors router;
  LinearTensors gate_up;  // even rows are gates
  LinearTensors down;

  /// Those that every token reads, and those that hold the MLP or all the experts.
  [[nodiscard]] std::vector<const Tensor*> shared() const;
  [[nodiscard]] std::vector<const Tensor*> of_mlps() const {
    return {&gate_up.weights, &gate_up.bias, &down.weights, &down.bias};
  }
};

struct ModelTensors {
  Tensor embedding;  // whole on every shard, which saves an all-reduce
  std::vector<LayerTensors> layers;
  Tensor final_gain;
  Tensor head;
  bool head_is_embedding = false;  // so that it takes no memory of its own
};

ModelTensors tensors_of(const DecodeSpec& spec);

/// Throws UsageError, naming the tensor, unless the model's checkpoint has exactly the weights that its config asks
/// for.
void check_tensors(const Model& model);

/// The token that is fed at `position` when the step's own choice is not.
int synthetic_token(const DecodeSpec& spec, int sequence, int position);

/// [kv head][capacity] rows that stand for a prompt that was already read.
Synthetic synthetic_cache(const DecodeSpec& spec, int layer, int sequence, bool of_values);

}  // namespace rankbench
