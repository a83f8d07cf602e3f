#include "decode/blocks/weights.hpp"

#include <chrono>

namespace rankbench {

ShardWeights::ShardWeights(Device& device, const DecodeSpec& spec) : device_(device) {
  const auto start = std::chrono::steady_clock::now();
  const ModelTensors tensors = tensors_of(spec);
  Weights table = make_matrix(tensors.embedding);
  embedding_ = static_cast<Bf16Bits*>(table.data);
  table.data = static_cast<Bf16Bits*>(table.data) + int64_t{spec.shard.vocabulary.first} * table.cols;
  table.rows = spec.shard.vocabulary.count;
  head_ = tensors.head_is_embedding ? table : make_matrix(tensors.head);
  final_gain_ = make_array(tensors.final_gain);
  for (const LayerTensors& layer : tensors.layers) {
    layers_.push_back({.attention_gain = make_array(layer.attention_gain),
                       .qkv = make_linear(layer.qkv),
                       .query_gain = make_array(layer.query_gain),
                       .key_gain = make_array(layer.key_gain),
                       .sinks = make_array(layer.sinks),
                       .output = make_linear(layer.output),
                       .mlp_gain = make_array(layer.mlp_gain),
                       .router = make_linear(layer.router),
                       .gate_up = make_linear(layer.gate_up),
                       .down = make_linear(layer.down)});
  }
  device.synchronize();
  least_free_bytes_ = device.free_bytes();
  last_upload_ = {};
  seconds_to_make_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void* ShardWeights::allocate_zeros(int64_t bytes) {
  memory_.emplace_back(device_, bytes).fill_bytes(0);
  return memory_.back().data();
}

Weights ShardWeights::make_matrix(const Tensor& tensor) {
  if (tensor.empty()) return {};
  Weights weights{tensor.format, int64_t{tensor.stacked} * tensor.rows, tensor.cols};
  weights.data = allocate_zeros(weights.rows * device_.weight_row_bytes(tensor.format, tensor.cols));
  if (tensor.format.has_row_scales())
    weights.row_scales = static_cast<float*>(allocate_zeros(weights.rows * int64_t{sizeof(float)}));
  for (int which = 0; which < tensor.stacked; ++which) {
    for (WeightPart& part : tensor.parts(which)) {
      part.first_row += int64_t{which} * tensor.rows;
      last_upload_ = device_.prepare(Quantise{part, weights});
      last_upload_();
    }
  }
  return weights;
}

Weights ShardWeights::make_linear(const LinearTensors& tensors) {
  Weights weights = make_matrix(tensors.weights);
  weights.bias = make_array(tensors.bias);
  return weights;
}

std::vector<MemoryRange> ShardWeights::ranges() const {
  std::vector<MemoryRange> ranges;
  ranges.reserve(memory_.size());
  for (const Array<uint8_t>& array : memory_) ranges.push_back(array.range());
  return ranges;
}

}  // namespace rankbench
