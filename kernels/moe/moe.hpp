// What experts add to a matrix product: the choice among them, and the gate of each one's MLP. C++17.
#pragma once

#include <cmath>

#include "kernels/tokens/tokens.hpp"

namespace rankbench {

enum class Activation {
  kSwiGlu,         // silu(gate) * up
  kClampedSwiGlu,  // gpt-oss: both clamped at 7, gate * sigmoid(1.702 gate) * (up + 1)
  kGeGlu,          // gelu(gate) * up, in the tanh form
};

/// value * sigmoid(power). A GPU's quick form is some ulps off, so it is only for results that are rounded to BF16.
template <bool ForBf16>
RB_HOST_DEVICE float gated(float value, float power) {
#ifdef __CUDA_ARCH__
  if constexpr (ForBf16) return __fdividef(value, 1 + __expf(-power));
#endif
  return value / (1 + expf(-power));
}

template <bool ForBf16 = false>
RB_HOST_DEVICE float activate(Activation activation, float gate, float up) {
  if (activation == Activation::kSwiGlu) return gated<ForBf16>(gate, gate) * up;
  if (activation == Activation::kGeGlu)
    return gated<ForBf16>(gate, 1.59576912F * (gate + 0.044715F * gate * gate * gate)) * up;
  // Comparisons, not fmin and fmax, which would hide a NaN.
  gate = gate > 7 ? 7 : gate;
  up = up > 7 ? 7 : up;
  up = up < -7 ? -7 : up;
  return gated<ForBf16>(gate, 1.702F * gate) * (up + 1);
}

// The limits of a Route, and the lower ones of a FeedForward, which chooses inside its own kernel.
constexpr int kMostExperts = 1024;
constexpr int kMostRoutedExperts = 32;
constexpr int kMostModelExperts = 512;
constexpr int kMostModelTopK = 16;

/// Each token goes to the experts with its largest logits, the lower id first among equals. Without `choices` there is
/// one expert, with weight 1: a dense MLP.
struct Router {
  int experts = 1;
  int top_k = 1;
  bool renormalise = true;           // whether the softmax is over the chosen experts alone, or over all
  const float* logits = nullptr;     // [token][logit_pitch]
  int32_t* choices = nullptr;        // [token][top_k]
  uint32_t* times_chosen = nullptr;  // optional, counted up: one an expert
  float* weights = nullptr;          // [token][top_k]; a FeedForward has no use for them
  /// The last expert then takes every token, in its last slot, with the sigmoid of its logit as the weight. It counts
  /// in `experts` and `top_k`, and not towards the limit on experts.
  bool shares_last = false;
  const Bf16Bits* expert_scales = nullptr;  // optional: they multiply the weights

  [[nodiscard]] RB_HOST_DEVICE int routed_experts() const { return shares_last ? experts - 1 : experts; }
  [[nodiscard]] RB_HOST_DEVICE int routed_slots() const { return shares_last ? top_k - 1 : top_k; }
  /// A token's logits are padded to suit the kernel that makes them.
  [[nodiscard]] RB_HOST_DEVICE int logit_pitch() const { return shares_last ? round_up(experts, 4) : experts; }
};

/// Writes one token's choices and weights.
struct Route {
  Router router;
};

RB_OPERATION(Route)

namespace cpu {
/// Writes the token's choices, and returns their weights.
std::vector<float> choose_experts(const Router& router, int64_t token);
}  // namespace cpu

}  // namespace rankbench
