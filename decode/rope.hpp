// Rotary position embedding.
#pragma once

#include <vector>

namespace rankbench {

enum class RopeScaling { kYarn, kLlama3 };

/// Both scalings divide a pair's frequency by `factor` if it turns fewer than `few_turns` times in the original
/// context, keep it if it turns more than `many_turns` times, and blend in between.
struct Rope {
  RopeScaling scaling = RopeScaling::kLlama3;
  double theta = 10000;
  double factor = 1;
  int original_context = 0;
  double few_turns = 0;
  double many_turns = 0;

  /// Radians a position, for each of head_dim / 2 pairs.
  [[nodiscard]] std::vector<double> frequencies(int head_dim) const;

  /// What cosines and sines are multiplied by.
  [[nodiscard]] double amplitude() const;

  /// As Attention::rotation wants it.
  [[nodiscard]] std::vector<float> table(int head_dim, int positions) const;
};

}  // namespace rankbench
