// Each stage of a layer in plain fp64 on the host, sharing no arithmetic with the kernels. It remakes each weight row
// as it needs it, so it holds no model in memory. It rounds only what the operations are defined to round on the way
// in.
#pragma once

#include <optional>

#include "decode/blocks/kv_cache.hpp"
#include "decode/model/tensors.hpp"
#include "kernels/reference/reference.hpp"

namespace rankbench::reference {

using Vector = std::vector<double>;

/// One of a tensor's stacked matrices. Padding is zero.
class TensorRows {
 public:
  explicit TensorRows(const Tensor& tensor, int which = 0);

  [[nodiscard]] Vector row(int64_t index) const;

 private:
  Format format_;
  int cols_;
  std::vector<WeightPart> parts_;
};

/// A tensor of one column; empty if it is.
Vector column_of(const Tensor& tensor, int which = 0);

/// As TokenInputs describes them. `gain` may be empty.
Vector matrix_inputs(const Vector& values, const Vector& gain, double epsilon, bool in_fp8);

/// weights * inputs + bias, for some rows of one of the stacked matrices.
std::vector<Dot> project(const LinearTensors& linear, int which, const Vector& inputs,
                         const std::vector<int64_t>& rows);

/// One head of `qkv`, normed if there is a gain, and rotated to `position`.
Vector turned_head(const DecodeSpec& spec, const Vector& qkv, int head, const Vector& gain, int position);

/// One query's output over a cache whose last position is its own.
Vector attend(const Vector& query, const CachedHead& cache, int window, std::optional<double> sink);

/// The weights of the chosen experts.
Vector expert_weights(const Vector& logits, const std::vector<int>& experts, bool renormalise);

}  // namespace rankbench::reference
