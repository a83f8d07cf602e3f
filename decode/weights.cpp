#include "decode/weights.hpp"

namespace rankbench {

ShardWeights::ShardWeights(Device& device, const ModelTensors& tensors)
    : device_(device),
      embedding_(make_array({tensors.embedding})),
      final_gain_(make_array({tensors.final_gain})),
      head_(make_linear({{tensors.head, {}}})) {
  for (const LayerTensors& layer : tensors.layers) {
    layers_.push_back({.attention_gain = make_array({layer.attention_gain}),
                       .qkv = make_linear({layer.query, layer.key, layer.value}),
                       .sinks = make_array({layer.sinks}),
                       .output = make_linear({layer.output}),
                       .mlp_gain = make_array({layer.mlp_gain}),
                       .router = make_linear({layer.router}),
                       .gate_up = make_linear({layer.gate_up}),
                       .down = make_linear({layer.down}),
                       .keys = make_array({layer.cached_keys}),
                       .values = make_array({layer.cached_values})});
  }
}

Bf16Bits* ShardWeights::make_array(const std::vector<Tensor>& parts) {
  int64_t elements = 0;
  for (const Tensor& part : parts) elements += part.elements();
  if (elements == 0) return nullptr;
  Bf16Bits* start = arrays_.emplace_back(device_, elements).data();
  Bf16Bits* next = start;
  for (const Tensor& part : parts) {
    device_.run(
        Synthesize{.format = kBf16, .source = part.source, .rows = part.rows, .cols = part.cols, .blocks = next});
    next += part.elements();
  }
  return start;
}

Linear ShardWeights::make_linear(const std::vector<LinearTensors>& parts) {
  int64_t rows = 0;
  std::vector<Tensor> biases;
  for (const LinearTensors& part : parts) {
    rows += part.weights.rows;
    biases.push_back(part.bias);
  }
  if (rows == 0) return {};
  Matrix& matrix = matrices_.emplace_back(device_, parts.front().weights.format, rows, parts.front().weights.cols);
  int64_t first_row = 0;
  for (const LinearTensors& part : parts) {
    matrix.synthesize(first_row, part.weights.rows, part.weights.source);
    first_row += part.weights.rows;
  }
  return {matrix.view(), make_array(biases)};
}

std::vector<MemoryRange> ShardWeights::ranges() const {
  std::vector<MemoryRange> ranges;
  for (const Array<Bf16Bits>& array : arrays_) ranges.push_back(array.range());
  for (const Matrix& matrix : matrices_) {
    for (const MemoryRange& range : matrix.ranges()) ranges.push_back(range);
  }
  return ranges;
}

}  // namespace rankbench
