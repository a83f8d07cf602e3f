// The delta rule in fp64, a position at a time.
#pragma once

#include "kernels/delta_net/delta_net.hpp"

namespace rankbench::reference {

struct DeltaWeights {
  std::vector<double> taps;
  std::vector<double> log_rates;
  std::vector<double> step_biases;
  std::vector<double> gain;
};

/// What a sequence carries from pass to pass.
struct DeltaMemory {
  std::vector<double> state;
  std::vector<double> history;  // [position][channel], of the positions that the next one's convolution sees

  /// What the device holds for a sequence whose next position is the cursor's.
  static DeltaMemory read(Device& device, const DeltaNet& op, Cursor cursor);
};

/// Takes `memory` through the `count` tokens of the device's inputs from `first_token` on, and returns the last one's
/// output.
std::vector<double> advance(Device& device, const DeltaNet& op, const DeltaWeights& weights, int64_t first_token,
                            int count, DeltaMemory& memory);

}  // namespace rankbench::reference
