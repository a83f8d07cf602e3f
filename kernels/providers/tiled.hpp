#pragma once

#include "kernels/providers/providers.hpp"

namespace rankbench::cpu {

/// The floats in this processor's widest vectors: 16 with AVX-512, 8 with AVX2, and otherwise kPortableLanes.
int widest_lanes();
constexpr int kPortableLanes = 4;

/// On the calling thread. Rows of the output are `out_stride` apart.
void multiply_tiled(const F32Gemm& op, int out_stride, int lanes);

}  // namespace rankbench::cpu
