#include "decode/model/shard.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/errors.hpp"

namespace rankbench {

std::vector<int> valid_degrees(const Model& model) {
  std::vector<int> degrees;
  for (int degree = 1; degree <= std::min(model.heads, model.vocabulary); ++degree) {
    if (model.heads % degree == 0 && (model.kv_heads % degree == 0 || degree % model.kv_heads == 0))
      degrees.push_back(degree);
  }
  return degrees;
}

std::string why_undivided(const Model& model, int degree) {
  const std::vector<int> degrees = valid_degrees(model);
  if (std::ranges::count(degrees, degree) > 0) return "";
  return fmt::format("TP{} does not divide {} ({} query heads, {} KV heads); the degrees that do are {}", degree,
                     model.name, model.heads, model.kv_heads, fmt::join(degrees, ", "));
}

Shard shard_of(const Model& model, const Arm& arm, int index) {
  const int degree = arm.degree;
  if (const std::string why = why_undivided(model, degree); !why.empty()) throw UsageError(why);
  const int width = round_up(ceil_div(model.mlp_width, degree), col_multiple(arm.precision));
  const auto first_token = [&](int shard) {
    return static_cast<int>(ceil_div<int64_t>(int64_t{model.vocabulary} * shard, degree));
  };
  return {.degree = degree,
          .index = index,
          .heads = {model.heads / degree * index, model.heads / degree},
          .kv_heads = {model.kv_heads * index / degree, ceil_div(model.kv_heads, degree)},
          .mlp = {width * index, std::clamp(model.mlp_width - width * index, 0, width)},
          .mlp_width = width,
          .vocabulary = {first_token(index), first_token(index + 1) - first_token(index)}};
}

}  // namespace rankbench
