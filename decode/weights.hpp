#pragma once

#include "decode/tensors.hpp"
#include "kernels/matrix.hpp"

namespace rankbench {

struct LayerWeights {
  const Bf16Bits* attention_gain = nullptr;
  Linear qkv;
  const Bf16Bits* sinks = nullptr;
  Linear output;
  const Bf16Bits* mlp_gain = nullptr;
  Linear router;
  Linear gate_up;
  Linear down;
  Bf16Bits* keys = nullptr;
  Bf16Bits* values = nullptr;
};

/// One shard's weights and KV cache, made on its device.
class ShardWeights {
 public:
  ShardWeights(Device& device, const ModelTensors& tensors);

  [[nodiscard]] const Bf16Bits* embedding() const { return embedding_; }
  [[nodiscard]] const LayerWeights& layer(int index) const { return layers_.at(index); }
  [[nodiscard]] const Bf16Bits* final_gain() const { return final_gain_; }
  [[nodiscard]] const Linear& head() const { return head_; }

  [[nodiscard]] std::vector<MemoryRange> ranges() const;

 private:
  /// Both put their parts end to end. With no elements at all, the result is null.
  Bf16Bits* make_array(const std::vector<Tensor>& parts);
  Linear make_linear(const std::vector<LinearTensors>& parts);

  Device& device_;
  std::vector<Array<Bf16Bits>> arrays_;
  std::vector<Matrix> matrices_;
  const Bf16Bits* embedding_;
  const Bf16Bits* final_gain_;
  Linear head_;
  std::vector<LayerWeights> layers_;
};

}  // namespace rankbench
