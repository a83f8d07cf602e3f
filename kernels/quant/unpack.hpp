// From a packed matrix to what a GEMM library multiplies. Prepare it through kernels/dispatch.hpp. C++17.
#pragma once

#include "kernels/backend_types.hpp"
#include "kernels/launch.hpp"
#include "kernels/operations.hpp"

namespace rankbench {

/// Writes every weight, times its row's scale, row after row: in BF16 on a GPU, and in f32 on a CPU.
struct Unpack {
  MatrixView matrix;
  void* out = nullptr;
};

constexpr Format unpacked_format(bool on_gpu) { return on_gpu ? kBf16 : kF32; }

namespace cpu {
Launch prepare(Cores cores, const Unpack& op);
}

namespace cuda {
/// Throws Unsupported unless a row of the output is a multiple of 16 bytes.
Launch prepare(Gpu& gpu, const Unpack& op);
}  // namespace cuda

}  // namespace rankbench
