#pragma once

#include "kernels/array.hpp"
#include "kernels/training/recipe.hpp"

namespace rankbench {

/// One side of a group of GEMMs, in one piece of memory: random codes that fill their format's range, under random
/// scales. All of them follow from the key, so the reference reads nothing back from the device.
class MatmulOperand {
 public:
  /// The tensors give recipe, sizes and layout, and no memory.
  MatmulOperand(uint64_t key, std::vector<ScaledTensor> tensors);

  /// The recipe's own size for all groups.
  [[nodiscard]] int64_t bytes() const;

  [[nodiscard]] Array<uint8_t> make(Device& device) const;
  [[nodiscard]] ScaledTensor view(size_t group, const Array<uint8_t>& memory) const;
  [[nodiscard]] std::vector<double> row(size_t group, int index) const;

 private:
  [[nodiscard]] double code_value(size_t group, int64_t index) const;
  [[nodiscard]] uint32_t stored_scale(size_t group, int row, int block) const;
  [[nodiscard]] std::vector<uint8_t> scales_of(size_t group) const;

  uint64_t key_;
  std::vector<ScaledTensor> tensors_;
  Recipe recipe_;
  float tensor_scale_;            // the first thing in memory
  std::vector<uint8_t> pattern_;  // repeats through all of it, under the scales
  std::vector<int64_t> starts_;   // of each group's codes, which its scales follow; then the end
};

}  // namespace rankbench
