// Rotary position embedding.
#pragma once

#include <vector>

namespace rankbench {

enum class RopeScaling { kLinear, kDynamic, kYarn, kLlama3, kLongRope };

struct Rope {
  RopeScaling scaling = RopeScaling::kLinear;
  double theta = 10000;
  double factor = 1;
  int original_context = 0;

  // YaRN and Llama 3 divide a pair's frequency by `factor` if it turns fewer than `few_turns` times in the original
  // context, keep it if it turns more than `many_turns` times, and blend in between.
  double few_turns = 0;
  double many_turns = 0;
  bool whole_pairs = false;  // YaRN: whether the blend's ends are rounded outwards

  double amplitude = 1;  // what cosines and sines are multiplied by

  // LongRoPE: each pair's divisor, for sequences within the original context and beyond it.
  std::vector<double> short_factors;
  std::vector<double> long_factors;

  int still_pairs = 0;           // the last pairs of a head, which are not rotated
  bool is_proportional = false;  // the others then turn as they would if all did, and a checkpoint pairs them as we do

  bool operator==(const Rope&) const = default;

  /// Radians a position, for each rotated pair, in a sequence that will reach `length`.
  [[nodiscard]] std::vector<double> frequencies(int head_dim, int length) const;

  /// As Attention::rotation wants it.
  [[nodiscard]] std::vector<float> table(int head_dim, int length) const;
};

/// YaRN's usual amplitude.
double yarn_amplitude(double factor, double strength = 1);

}  // namespace rankbench
