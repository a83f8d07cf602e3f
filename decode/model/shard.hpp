// The ways to serve a model, and how tensor parallelism divides it.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "decode/model/model.hpp"
#include "kernels/formats/format.hpp"

namespace rankbench {

/// One way to serve a model. The embedding, router, norms and biases are always BF16.
struct Arm {
  int degree = 1;
  Format precision = kBf16;  // of MLP or expert matrices
  bool fp8_head = false;
  bool fp8_activations = false;  // in decode (W8A8); prefill always has them where the weights are FP8
  bool nccl = false;             // the library's all-reduce, even where the peer all-reduce is faster
  bool fp8_kv = false;

  /// MXFP4 leaves attention in BF16, as gpt-oss ships.
  [[nodiscard]] Format attention_precision() const { return precision == kMxfp4 ? kBf16 : precision; }
  [[nodiscard]] Format head_precision() const { return fp8_head ? kFp8 : kBf16; }
  [[nodiscard]] Format cache_precision() const { return fp8_kv ? kFp8 : kBf16; }

  /// "fp8-head", "w8a8", "fp8-kv", "nccl".
  [[nodiscard]] std::vector<std::string> options() const;

  /// "tp1:fp8+w8a8".
  [[nodiscard]] std::string name() const;

  bool operator==(const Arm&) const = default;
};

/// "tp1:fp8+fp8-head,tp2:bf16". Throws UsageError.
std::vector<Arm> parse_arms(std::string_view text);

/// Gives an FP8 head to every arm that is not BF16, and FP8 activations to every FP8 arm. Throws UsageError if an
/// option fits no arm.
std::vector<Arm> with_options(std::vector<Arm> arms, bool fp8_head, bool fp8_activations);

constexpr const char* kDefaultGpuArms = "tp1:fp8,tp1:fp8+w8a8,tp2:bf16,tp2:bf16+nccl";
constexpr const char* kDefaultCpuArms = "tp1:fp8,tp2:bf16";

/// With those options. Arms that they make alike count once.
std::vector<Arm> default_arms(bool on_gpus, bool fp8_head, bool fp8_activations);

/// A stretch of one axis.
struct Slice {
  int first = 0;
  int count = 0;
};

/// One rank's part: whole heads, a slice of the vocabulary, and an MlpShare of every MLP or expert.
struct Shard {
  int degree = 1;
  int index = 0;
  Slice vocabulary;

  /// Where there are fewer heads than shards, several shards hold the same one.
  [[nodiscard]] Slice share_of(int heads) const { return {heads * index / degree, ceil_div(heads, degree)}; }

  /// Only one shard adds the residual and the output biases, so that the all-reduce counts them once.
  [[nodiscard]] bool leads() const { return index == 0; }
};

struct MlpShare {
  Slice columns;  // starts at a whole block of the arm's format, so the last shards may get less
  int width = 0;  // the same on every shard: what `columns` leaves of it is zeros
};

MlpShare mlp_share(int whole_width, const Arm& arm, int index);

std::vector<int> valid_degrees(const Model& model);

/// Empty if the degree divides the model; otherwise it lists those that do.
std::string why_undivided(const Model& model, int degree);

/// Throws UsageError if the arm's does not divide the model.
Shard shard_of(const Model& model, const Arm& arm, int index);

/// The most sequences that are decoded together.
constexpr int kMostBatch = 512;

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
  bool mixes_passes = false;  // with prompts beside the batch's tokens, up to `pass_tokens` in all

  /// In a mixed pass, a sequence that has no token to decode leaves its row to one more, which is never read.
  [[nodiscard]] int cached_sequences() const { return batch + (mixes_passes ? 1 : 0); }
  [[nodiscard]] int prompts_a_pass() const { return std::clamp(pass_tokens / std::max(1, context), 1, batch); }
};

}  // namespace rankbench
