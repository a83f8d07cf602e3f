// The model's synthetic tensors, as windows for one shard. Nothing here allocates.
#pragma once

#include "decode/shard.hpp"

namespace rankbench {

/// All that decides what one rank computes.
struct DecodeSpec {
  Model model;
  Format precision = kBf16;
  Shard shard;
  int context = 0;   // positions that start out in the KV cache
  int capacity = 0;  // positions that it has room for
  uint64_t seed = 0;
};

/// A tensor that the model or the shard does not have is empty.
struct Tensor {
  Format format = kBf16;
  Synthetic source;
  int64_t rows = 0;
  int cols = 0;

  [[nodiscard]] int64_t elements() const { return rows * cols; }
  [[nodiscard]] int64_t bytes() const { return format.matrix_bytes(rows, cols); }
};

/// The bias has one element for each row of the weights.
struct LinearTensors {
  Tensor weights;
  Tensor bias;
};

struct LayerTensors {
  Tensor attention_gain;
  LinearTensors query;
  LinearTensors key;
  LinearTensors value;
  Tensor sinks;
  LinearTensors output;
  Tensor mlp_gain;
  LinearTensors router;
  LinearTensors gate_up;  // experts stacked; even rows are gates
  LinearTensors down;
  Tensor cached_keys;  // [kv head][capacity] rows: stands for a prompt that was already read
  Tensor cached_values;
};

struct ModelTensors {
  Tensor embedding;  // whole on every shard, which saves an all-reduce
  std::vector<LayerTensors> layers;
  Tensor final_gain;
  Tensor head;
};

ModelTensors tensors_of(const DecodeSpec& spec);

/// The token that is fed at `position` when the step's own choice is not.
int synthetic_token(const DecodeSpec& spec, int position);

struct Footprint {
  int64_t parameters = 0;
  int64_t parameters_per_token = 0;  // without the embedding and the experts that a token is not routed to
  int64_t weight_bytes = 0;
  int64_t weight_bytes_per_token = 0;
  int64_t cache_bytes = 0;
};

Footprint footprint_of(const DecodeSpec& spec);

}  // namespace rankbench
