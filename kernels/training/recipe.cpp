#include "kernels/training/recipe.hpp"

#include <fmt/format.h>

#include "core/errors.hpp"
#include "core/text.hpp"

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
