#pragma once

#include "kernels/training/recipe.hpp"

namespace rankbench::cpu {

/// One line of a tensor as it lies in memory, scaled: a row, or a column if the tensor is transposed.
void widen_line(const ScaledTensor& tensor, int line, float* values);

}  // namespace rankbench::cpu
