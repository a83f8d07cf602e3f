#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernels/formats/format.hpp"

namespace rankbench {

/// One way to serve a model. The embedding, router, norms, biases and KV cache are always BF16.
struct Arm {
  int degree = 1;
  Format precision = kBf16;  // of MLP or expert matrices
  bool fp8_head = false;
  bool fp8_activations = false;  // in decode (W8A8); prefill always has them where the weights are FP8
  bool nccl = false;             // the library's all-reduce, even where the peer all-reduce is faster

  /// MXFP4 leaves attention in BF16, as gpt-oss ships.
  [[nodiscard]] Format attention_precision() const { return precision == kMxfp4 ? kBf16 : precision; }
  [[nodiscard]] Format head_precision() const { return fp8_head ? kFp8 : kBf16; }

  /// "fp8-head", "w8a8", "nccl".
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

}  // namespace rankbench
