#include "decode/shard.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/errors.hpp"
#include "core/text.hpp"

namespace rankbench {
namespace {

Arm parse_arm(const std::string& text) {
  const std::vector<std::string> parts = split(lower_case(text), ':');
  const int64_t degree = parts[0].starts_with("tp") ? parse_integer(parts[0].substr(2)).value_or(0) : 0;
  if (parts.size() != 2 || degree < 1 || degree > INT32_MAX || (parts[1] != "fp8" && parts[1] != "bf16")) {
    throw UsageError(fmt::format("'{}' is not an arm; write tpN:fp8 or tpN:bf16, as in --arms tp1:fp8,tp2:bf16", text));
  }
  return {static_cast<int>(degree), Format::named(parts[1])};
}

}  // namespace

std::string Arm::name(char separator) const { return fmt::format("tp{}{}{}", degree, separator, precision.name()); }

std::vector<Arm> parse_arms(std::string_view text) {
  std::vector<Arm> arms;
  for (const std::string& piece : split(text, ',')) {
    const Arm arm = parse_arm(piece);
    if (std::find(arms.begin(), arms.end(), arm) != arms.end()) {
      throw UsageError(fmt::format("--arms names {} twice", arm.name()));
    }
    arms.push_back(arm);
  }
  return arms;
}

std::vector<int> valid_degrees(const Model& model) {
  std::vector<int> degrees;
  for (int degree = 1; degree <= model.kv_heads; ++degree) {
    if (model.kv_heads % degree == 0 && model.mlp_width % degree == 0 && model.vocabulary % degree == 0) {
      degrees.push_back(degree);
    }
  }
  return degrees;
}

Shard shard_of(const Model& model, int degree, int index) {
  const std::vector<int> degrees = valid_degrees(model);
  if (std::find(degrees.begin(), degrees.end(), degree) == degrees.end()) {
    throw UsageError(
        fmt::format("TP{} does not divide {} ({} KV heads, MLP width {}, vocabulary {}); the degrees that "
                    "do are {}",
                    degree, model.name, model.kv_heads, model.mlp_width, model.vocabulary, fmt::join(degrees, ", ")));
  }
  return {degree,
          index,
          model.heads / degree,
          model.kv_heads / degree,
          model.mlp_width / degree,
          model.vocabulary / degree};
}

}  // namespace rankbench
