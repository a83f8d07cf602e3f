// The CPU's inner loops, once for each instruction set. Weights stay in file layout.
#pragma once

#include "kernels/formats/format.hpp"

namespace rankbench::cpu {

using DotRow = float (*)(const void* blocks, const float* inputs, int cols);
using WidenRow = void (*)(const void* blocks, float* values, int cols);

struct FormatKernels {
  DotRow dot;
  WidenRow widen;
};

struct RowKernels {
  const char* name;
  FormatKernels (*of_format)(Format format);
  uint32_t (*sum_words)(const uint32_t* words, int64_t count);
  void (*triad)(const float* b, const float* c, float factor, float* out, int64_t count);
};

const RowKernels& portable_kernels();

/// Null unless this processor has AVX2, FMA and F16C.
const RowKernels* avx2_kernels();

}  // namespace rankbench::cpu
