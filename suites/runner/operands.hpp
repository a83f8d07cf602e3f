// Synthetic operands for the kernel suites. Every rank makes the same ones.
#pragma once

#include <cmath>

#include "kernels/matrix.hpp"

namespace rankbench {

/// Values of deviation 1.
inline Synthetic random_values(uint64_t seed, std::string_view name, int cols) { return {named_key(seed, name), cols}; }

/// Weights that keep such values at that size.
inline Synthetic random_weights(uint64_t seed, std::string_view name, int cols) {
  return {named_key(seed, name), cols, 1 / std::sqrt(static_cast<float>(cols))};
}

/// Equal matrices at different addresses.
inline std::vector<Matrix> copies_of(const Matrix& matrix, int count) {
  std::vector<Matrix> copies{matrix};
  while (std::ssize(copies) < count) copies.push_back(matrix.clone());
  return copies;
}

inline std::vector<MemoryRange> ranges_of(const std::vector<Matrix>& matrices, std::vector<MemoryRange> ranges = {}) {
  for (const Matrix& matrix : matrices) {
    for (const MemoryRange& range : matrix.ranges()) ranges.push_back(range);
  }
  return ranges;
}

}  // namespace rankbench
