// What one pass over the layers computed on one rank, stage by stage, for some of its tokens.
#pragma once

#include <vector>

#include "kernels/model_operations.hpp"

namespace rankbench {

/// The experts of each layer; empty lists for a dense model.
using Routes = std::vector<std::vector<int>>;

/// Attention's or the MLP's effect on the residual stream.
struct StreamTrace {
  std::vector<double> before;
  std::vector<double> partial;  // this shard's term of the all-reduce
  std::vector<double> after;
};

struct LayerTrace {
  std::vector<double> qkv;
  std::vector<double> attended;
  StreamTrace attention;
  std::vector<double> router_logits;
  std::vector<int> experts;
  std::vector<double> activations;  // [slot][column]
  StreamTrace mlp;
};

struct TokenTrace {
  int index = 0;  // within its pass
  int sequence = 0;
  int position = 0;
  int id = 0;
  std::vector<LayerTrace> layers;

  [[nodiscard]] Routes routes() const {
    Routes all;
    for (const LayerTrace& layer : layers) all.push_back(layer.experts);
    return all;
  }
};

struct StepTrace {
  bool fp8_inputs = false;
  bool is_prompt = false;
  std::vector<TokenTrace> tokens;  // the last is the last of its sequence
  std::vector<float> logits;       // [sequence][this shard's slice of the vocabulary]
  std::vector<int> next_tokens;
  int next_position = 0;
};

}  // namespace rankbench
