// The shape of a transformer.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "decode/model/rope.hpp"
#include "kernels/moe/moe.hpp"

namespace rankbench {

class Checkpoint;

/// What may differ between two layers' attention.
struct Heads {
  int kv_heads = 0;
  int head_dim = 0;
  Rope rope;
  bool values_are_keys = false;  // so there is no V projection

  bool operator==(const Heads&) const = default;
};

/// The layers that have a gated delta net in attention's place.
struct DeltaNets {
  std::set<int> layers;
  int key_heads = 0;
  int value_heads = 0;
  int head_dim = 0;

  bool operator==(const DeltaNets&) const = default;
};

struct Model {
  std::string name;
  std::string family;   // Hugging Face's `model_type`
  std::string wrapper;  // that of the multimodal model whose text model this is, if any
  int layers = 0;
  int hidden = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int mlp_width = 0;  // of one expert, if there are experts
  int experts = 0;    // 0 for a dense MLP
  int top_k = 0;
  bool shared_expert = false;         // one more of that width, which takes every token
  bool renormalise = true;            // as Router has it
  std::set<int> dense_layers;         // among layers of experts
  int dense_width = 0;                // of their MLPs
  bool dense_beside_experts = false;  // in every layer, as in Gemma 4, whose router has gains and scales of its own
  int vocabulary = 0;
  int longest_context = 0;   // that it is made for; 0 if its config does not say
  std::vector<int> windows;  // the positions that each layer sees, 0 for all; empty if every layer sees all
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;    // and the router's
  bool head_norms = false;  // of queries and keys
  bool value_norms = false;
  bool attention_gates = false;
  bool sinks = false;
  bool post_norms = false;     // of each block's output
  bool layer_scalars = false;  // which multiply the stream after each layer
  bool gains_add_one = false;  // a checkpoint stores each norm's gain less one
  bool tied_head = false;
  Activation activation = Activation::kSwiGlu;
  float norm_epsilon = 1e-5F;
  Rope rope;
  std::optional<Heads> full_heads;  // of the layers without a window, where they are not as the others
  DeltaNets delta_nets;
  double score_divisor = 0;  // 0 for the root of the head's size
  float query_growth = 0;    // these two are QueryScale's
  int query_period = 1;
  float embedding_scale = 1;
  float logit_cap = 0;                           // 0 for none
  std::shared_ptr<const Checkpoint> checkpoint;  // null for synthetic weights

  bool operator==(const Model&) const = default;

  [[nodiscard]] bool has_experts() const { return experts > 0; }
  [[nodiscard]] int stored_mlps() const { return has_experts() ? experts + (shared_expert ? 1 : 0) : 1; }
  [[nodiscard]] int routed_mlps() const { return has_experts() ? top_k + (shared_expert ? 1 : 0) : 1; }
  [[nodiscard]] int window_of(int layer) const { return windows.empty() ? 0 : windows.at(layer); }
  [[nodiscard]] bool has_full_heads(int layer) const { return full_heads && window_of(layer) == 0; }
  /// The usual ones, and then any `full_heads`.
  [[nodiscard]] std::vector<Heads> kinds_of_heads() const {
    std::vector<Heads> kinds{{kv_heads, head_dim, rope}};
    if (full_heads) kinds.push_back(*full_heads);
    return kinds;
  }
  [[nodiscard]] const char* kind_of_weights() const { return checkpoint ? "checkpoint" : "synthetic"; }
};

}  // namespace rankbench
