// What one step computed on one rank, stage by stage.
#pragma once

#include <vector>

#include "kernels/operations.hpp"

namespace rankbench {

/// The experts of each layer; empty lists for a dense model.
using Routes = std::vector<std::vector<int>>;

struct LayerTrace {
  std::vector<double> input;     // the residual stream
  std::vector<double> attended;  // this shard's heads
  std::vector<double> after_attention;
  std::vector<double> router_logits;
  std::vector<double> output;
};

struct StepTrace {
  DecodeState before{};
  std::vector<LayerTrace> layers;
  Routes routes;
  std::vector<float> logits;  // this shard's slice of the vocabulary
  DecodeState after{};
};

}  // namespace rankbench
