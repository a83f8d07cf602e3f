// The shape of a transformer, and the presets.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "decode/rope.hpp"
#include "kernels/operations.hpp"

namespace rankbench {

struct Model {
  std::string name;
  int layers = 0;
  int hidden = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int mlp_width = 0;  // of one expert, if there are experts
  int experts = 0;    // 0 for a dense MLP
  int top_k = 0;
  int vocabulary = 0;
  int window = 0;       // the positions that layers 0, 2, 4... see; 0 if every layer sees all
  bool biases = false;  // on every matrix but the head
  bool sinks = false;
  Activation activation = Activation::kSwiGlu;
  float norm_epsilon = 1e-5F;
  Rope rope;

  [[nodiscard]] bool has_experts() const { return experts > 0; }
  [[nodiscard]] int stored_mlps() const { return has_experts() ? experts : 1; }
  [[nodiscard]] int routed_mlps() const { return has_experts() ? top_k : 1; }
  [[nodiscard]] int window_of(int layer) const { return layer % 2 == 0 ? window : 0; }
};

const std::vector<Model>& preset_models();

/// Throws UsageError, listing the presets, if there is none of that name.
const Model& find_model(std::string_view name);

}  // namespace rankbench
