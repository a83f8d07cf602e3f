#include "kernels/training/recipe.hpp"

#include <fmt/format.h>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "kernels/training/row_operations.hpp"

namespace rankbench {

Recipe Recipe::named(std::string_view name) {
  std::vector<std::string> names;
  for (const Recipe& recipe : kRecipes) {
    if (name == recipe.name) return recipe;
    names.emplace_back(recipe.name);
  }
  throw UsageError(fmt::format("unknown recipe '{}'; the recipes are {}", name, join(names, ", ")));
}

const char* Recipe::scale_rounding() const {
  if (scaling == Scaling::kNone) return "";
  if (scaling != Scaling::kMx) return "nearest";
  return element == Element::kE2m1 ? "down" : "up";
}

std::string obstacle_to_multiplying(const Recipe& recipe, int compute_capability, bool has_scale_modes) {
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

void require_row_width(int cols) {
  if (cols % kRowMultiple == 0 && cols <= kWidestRow) return;
  throw Unsupported(
      fmt::format("casts and norms take rows of up to {} values, in multiples of {}", kWidestRow, kRowMultiple));
}

int64_t ScaledTensor::padded_scale_bytes() const {
  const Scaling scaling = recipe.scaling;
  if (scaling == Scaling::kNone || scaling == Scaling::kTensor) return 0;
  if (has_byte_scales(scaling)) return int64_t{round_up(rows, 128)} * round_up(blocks(), 4);
  if (scaling == Scaling::kTile) return int64_t{4} * ceil_div(rows, 128) * round_up(blocks(), 4);
  return int64_t{4} * round_up(rows, 4) * blocks();
}

int64_t ScaledTensor::bytes() const {
  const Scaling scaling = recipe.scaling;
  const int64_t whole = code_bytes() + (has_tensor_scale(scaling) ? 4 : 0);
  if (padded_scale_bytes() == 0) return whole;
  const int64_t scale_rows = scaling == Scaling::kTile ? ceil_div(rows, 128) : rows;
  return whole + scale_rows * blocks() * (has_byte_scales(scaling) ? 1 : 4);
}

}  // namespace rankbench
