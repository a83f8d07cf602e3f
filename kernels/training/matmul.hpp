// GEMMs in any recipe and layout, alone or in groups. Prepare them through kernels/dispatch.hpp.
#pragma once

#include <string>
#include <vector>

#include "kernels/backend_types.hpp"
#include "kernels/formats/small_floats.hpp"
#include "kernels/launch.hpp"
#include "kernels/training/recipe.hpp"

namespace rankbench {

constexpr int kFastestCandidate = -1;

/// out[i][j] = sum over k of left[i][k] * right[j][k], summed in f32. Throws Unsupported if the device cannot.
struct Matmul {
  ScaledTensor left;
  ScaledTensor right;
  Bf16Bits* out = nullptr;
  float* wide_out = nullptr;         // in the place of `out`
  const Bf16Bits* addend = nullptr;  // optional, shaped as `out` and maybe the same; not with `wide_out`
  /// One of the library's algorithms. The fastest is found by running them all, which overwrites the output.
  int candidate = kFastestCandidate;
};

/// Asks what the device's library has for a Matmul, whose pointers may be null.
struct MatmulQuery {
  Matmul matmul;
};

struct MatmulOffer {
  int status = 0;  // the library's own code
  std::string status_name;
  int algorithms = 0;
  std::string obstacle;  // why the device has no such GEMM at any size, if so
};

enum class Schedule {
  kLoop,     // one after another
  kStreams,  // several at once
  kBatched,  // as one call, if all have one shape and lie evenly spaced; otherwise Unsupported
};

/// Matmuls that do not depend on each other.
struct GroupedMatmul {
  std::vector<Matmul> groups;
  Schedule schedule = Schedule::kLoop;
};

namespace cpu {
Launch prepare(Cores cores, const Matmul& op);
MatmulOffer prepare(Cores cores, const MatmulQuery& query);
Launch prepare(Cores cores, const GroupedMatmul& op);
}  // namespace cpu

namespace cuda {
Launch prepare(Gpu& gpu, const Matmul& op);
MatmulOffer prepare(Gpu& gpu, const MatmulQuery& query);
Launch prepare(Gpu& gpu, const GroupedMatmul& op);
}  // namespace cuda

}  // namespace rankbench
