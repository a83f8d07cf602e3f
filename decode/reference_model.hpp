#pragma once

#include <map>

#include "decode/step_trace.hpp"
#include "decode/tensors.hpp"
#include "kernels/reference/reference.hpp"

namespace rankbench {

/// A plain fp64 forward pass on the host, sharing no arithmetic with the Decoder. It remakes each weight row as it
/// needs it, so it holds no model in memory. Only the KV cache is rounded, since the model defines it as BF16.
class ReferenceModel {
 public:
  using Vector = std::vector<double>;

  /// With a shard of a higher degree than 1, it computes what that shard would alone.
  explicit ReferenceModel(DecodeSpec spec);

  [[nodiscard]] Vector embed(int token) const;

  /// Every head's output. Positions must come in order, from the spec's context on.
  Vector attend(int layer, const Vector& stream, int position);

  /// Both return the next residual stream.
  [[nodiscard]] Vector add_attention(int layer, const Vector& stream, const Vector& attended) const;
  [[nodiscard]] Vector add_mlp(int layer, const Vector& stream, const std::vector<int>& experts) const;

  [[nodiscard]] Vector router_logits(int layer, const Vector& stream) const;
  [[nodiscard]] reference::Dot logit(const Vector& stream, int64_t token) const;

  /// All logits. Rounding can tip a near tie between experts, so it follows `routes` where they are within
  /// `tie_margin` of its own choice.
  Vector forward(int token, int position, const Routes& routes = {}, double tie_margin = 0);

 private:
  struct HeadCache {
    std::vector<Vector> keys;  // by position
    std::vector<Vector> values;
  };

  [[nodiscard]] Vector normed(const Vector& stream, const Tensor& gain) const;
  [[nodiscard]] Vector rotated(const Vector& heads, int head, int position) const;
  HeadCache& cache_of(int layer, int kv_head);

  DecodeSpec spec_;
  ModelTensors tensors_;
  std::map<std::pair<int, int>, HeadCache> caches_;
};

}  // namespace rankbench
