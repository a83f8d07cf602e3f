#pragma once

#include "decode/model/tensors.hpp"
#include "kernels/array.hpp"

namespace rankbench {

struct LayerWeights {
  const Bf16Bits* attention_gain = nullptr;
  Weights qkv;
  const Bf16Bits* query_gain = nullptr;
  const Bf16Bits* key_gain = nullptr;
  const Bf16Bits* sinks = nullptr;
  Weights output;
  const Bf16Bits* mlp_gain = nullptr;
  Weights router;
  Weights gate_up;
  Weights down;
};

/// One shard's weights on its device, in the arm's precision. They serve any batch and context.
class ShardWeights {
 public:
  ShardWeights(Device& device, const DecodeSpec& spec);

  [[nodiscard]] const Bf16Bits* embedding() const { return embedding_; }
  [[nodiscard]] const LayerWeights& layer(int index) const { return layers_.at(index); }
  [[nodiscard]] const Bf16Bits* final_gain() const { return final_gain_; }
  [[nodiscard]] const Weights& head() const { return head_; }

  [[nodiscard]] std::vector<MemoryRange> ranges() const;

  [[nodiscard]] double seconds_to_make() const { return seconds_to_make_; }

  /// The device's free memory when the weights and their staging were all there.
  [[nodiscard]] int64_t least_free_bytes() const { return least_free_bytes_; }

 private:
  /// All three give null pointers for an empty tensor.
  Weights make_matrix(const Tensor& tensor);
  const Bf16Bits* make_array(const Tensor& tensor) { return static_cast<Bf16Bits*>(make_matrix(tensor).data); }
  Weights make_linear(const LinearTensors& tensors);
  void* allocate_zeros(int64_t bytes);

  Device& device_;
  std::vector<Array<uint8_t>> memory_;
  Launch last_upload_;  // keeps the staging memory for the next
  const Bf16Bits* embedding_ = nullptr;
  const Bf16Bits* final_gain_ = nullptr;
  Weights head_;
  std::vector<LayerWeights> layers_;
  double seconds_to_make_ = 0;
  int64_t least_free_bytes_ = 0;
};

}  // namespace rankbench
