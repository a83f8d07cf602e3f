// How tensor parallelism divides a model.
#pragma once

#include "decode/model/arm.hpp"
#include "decode/model/model.hpp"

namespace rankbench {

/// A stretch of one axis.
struct Slice {
  int first = 0;
  int count = 0;
};

/// One rank's part: whole heads, a slice of every MLP or expert, and a slice of the vocabulary.
struct Shard {
  int degree = 1;
  int index = 0;
  Slice heads;
  Slice kv_heads;     // where there are fewer than shards, several shards hold the same one
  Slice mlp;          // starts at a whole block of the arm's format, so the last shards may get less
  int mlp_width = 0;  // the same on every shard: what `mlp` leaves of it is zeros
  Slice vocabulary;

  /// Only one shard adds the residual and the output biases, so that the all-reduce counts them once.
  [[nodiscard]] bool leads() const { return index == 0; }
};

std::vector<int> valid_degrees(const Model& model);

/// Empty if the degree divides the model; otherwise it lists those that do.
std::string why_undivided(const Model& model, int degree);

/// Throws UsageError if the arm's does not divide the model.
Shard shard_of(const Model& model, const Arm& arm, int index);

/// Prefill goes over the layers with at most this many tokens at a time, which bounds its workspace.
constexpr int kPassTokens = 4096;

/// All that decides what one rank computes.
struct DecodeSpec {
  Model model;
  Arm arm;
  Shard shard;
  int batch = 1;
  int context = 0;   // positions that start out in the KV cache, or that prefill puts there
  int capacity = 0;  // positions that it has room for
  uint64_t seed = 0;
  int pass_tokens = kPassTokens;
};

}  // namespace rankbench
