// How tensor parallelism divides a model.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "decode/model.hpp"

namespace rankbench {

/// One way to serve a model.
struct Arm {
  int degree = 1;
  Format precision = kBf16;  // of attention and MLP or expert matrices; everything else is BF16

  [[nodiscard]] std::string name(char separator = ':') const;
  bool operator==(const Arm&) const = default;
};

/// "tp1:fp8,tp2:bf16". Throws UsageError.
std::vector<Arm> parse_arms(std::string_view text);

/// One rank's part: whole heads, a slice of every MLP or expert, and a slice of the vocabulary.
struct Shard {
  int degree = 1;
  int index = 0;
  int heads = 0;
  int kv_heads = 0;
  int mlp_width = 0;
  int vocabulary = 0;

  /// Only one shard adds the residual and the output biases, so that the all-reduce counts them once.
  [[nodiscard]] bool leads() const { return index == 0; }
};

std::vector<int> valid_degrees(const Model& model);

/// Throws UsageError, listing the degrees that work, if `degree` does not divide the model.
Shard shard_of(const Model& model, int degree, int index);

}  // namespace rankbench
