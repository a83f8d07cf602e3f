// GEMMs in any recipe and layout, alone or in groups.
#pragma once

#include <string>
#include <vector>

#include "kernels/device/device.hpp"
#include "kernels/formats/recipe.hpp"
#include "kernels/formats/small_floats.hpp"

namespace rankbench {

/// The fastest of the library's algorithms. They are timed when a shape is first prepared, which overwrites the output.
constexpr int kAutotuned = -1;
/// The library's first choice. Its bits depend only on the inputs, the device's model and the library's version.
constexpr int kUntuned = -2;

/// out[i][j] = sum over k of left[i][k] * right[j][k], summed in f32. Throws Unsupported if the device cannot.
struct Gemm {
  ScaledTensor left;
  ScaledTensor right;
  Bf16Bits* out = nullptr;
  float* wide_out = nullptr;          // in the place of `out`
  const Bf16Bits* addend = nullptr;   // optional, shaped as `out` and maybe the same; not with `wide_out`
  int algorithm = kAutotuned;         // or the index of one that a GemmQuery counts
  std::string provider = "openblas";  // of a CPU's GEMM that is all f32
};

/// Asks what the device's library has for a Gemm, whose pointers may be null.
struct GemmQuery {
  Gemm matmul;
};

struct GemmOffer {
  int status = 0;  // the library's own code
  std::string status_name;
  int algorithms = 0;
  std::string obstacle;  // why the device has no such GEMM at any size, if so
};

/// Why cuBLASLt cannot multiply in a recipe on a GPU (90 for 9.0) at any size; empty if it can.
inline std::string obstacle_to_multiplying(const Recipe& recipe, int compute_capability, bool has_scale_modes) {
  if (recipe.scaling == Scaling::kNone) return "";
  if (recipe.scaling == Scaling::kMx && recipe.element == Element::kE2m1) return "cuBLASLt has no MXFP4 GEMM";
  if (has_byte_scales(recipe.scaling) && compute_capability < 100)
    return "MXFP8 and NVFP4 GEMMs need compute capability 10.0 or later";
  if (compute_capability < 89) return "FP8 GEMM needs compute capability 8.9 or later";
  if (recipe.scaling == Scaling::kTensor) return "";
  if (!has_byte_scales(recipe.scaling) && compute_capability != 90)
    return "cuBLASLt has FP8 scales by row and by block only for compute capability 9.0";
  return has_scale_modes ? "" : "scales by row and by block need a build with cuBLASLt 12.9 or later";
}

enum class Schedule {
  kLoop,     // one after another
  kStreams,  // several at once
  kBatched,  // as one call, if all have one shape and lie evenly spaced; otherwise Unsupported
  kExperts,  // decode's kernel for experts, if only the left rows differ and all lie end to end; otherwise Unsupported
};

/// Gemms that do not depend on each other.
struct GroupedGemm {
  std::vector<Gemm> groups;
  Schedule schedule = Schedule::kLoop;
};

RB_OPERATION(Gemm)
RB_OPERATION(GroupedGemm)

namespace cpu {
GemmOffer prepare(Cores cores, const GemmQuery& query);
}

namespace cuda {
GemmOffer prepare(Gpu& gpu, const GemmQuery& query);
Launch prepare_as_experts(Gpu& gpu, const std::vector<Gemm>& groups);
}  // namespace cuda

}  // namespace rankbench
