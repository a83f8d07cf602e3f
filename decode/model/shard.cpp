#include "decode/model/shard.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "kernels/weights/weights.hpp"

namespace rankbench {
namespace {

Arm parse_arm(const std::string& text) {
  const std::vector<std::string> words = split(lower_case(text), '+');
  const std::vector<std::string> parts = split(words.front(), ':');
  const int64_t degree = parts[0].starts_with("tp") ? parse_integer(parts[0].substr(2)).value_or(0) : 0;
  const auto has = [&](const char* option) { return std::find(words.begin() + 1, words.end(), option) != words.end(); };
  const bool known = parts.size() == 2 && (parts[1] == "bf16" || parts[1] == "fp8" || parts[1] == "mxfp4");
  const Arm arm{static_cast<int>(degree),
                known ? Format::named(parts[1]) : kBf16,
                has("fp8-head"),
                has("w8a8"),
                has("nccl"),
                has("fp8-kv")};
  if (!known || degree < 1 || degree > INT32_MAX || arm.options().size() + 1 != words.size()) {
    throw UsageError(
        fmt::format("'{}' is not an arm; write tpN:bf16, tpN:fp8 or tpN:mxfp4, and after it +fp8-head, +w8a8, "
                    "+fp8-kv or +nccl if wanted, as in --arms tp1:fp8,tp2:bf16",
                    text));
  }
  if (arm.fp8_activations && arm.precision != kFp8)
    throw UsageError(fmt::format("'{}' is not an arm: w8a8 needs fp8 weights", text));
  if (arm.nccl && arm.degree == 1)
    throw UsageError(fmt::format("'{}' is not an arm: nccl chooses an all-reduce, and TP1 has none", text));
  return arm;
}

void add_options(std::vector<Arm>& arms, bool fp8_head, bool fp8_activations) {
  for (Arm& arm : arms) {
    arm.fp8_head |= fp8_head && arm.precision != kBf16;
    arm.fp8_activations |= fp8_activations && arm.precision == kFp8;
  }
}

std::vector<Arm> without_repeats(std::vector<Arm> arms) {
  for (auto arm = arms.begin(); arm != arms.end(); ++arm) {
    if (std::find(arms.begin(), arm, *arm) != arm) throw UsageError(fmt::format("--arms names {} twice", arm->name()));
  }
  return arms;
}

}  // namespace

std::vector<std::string> Arm::options() const {
  std::vector<std::string> words;
  if (fp8_head) words.emplace_back("fp8-head");
  if (fp8_activations) words.emplace_back("w8a8");
  if (fp8_kv) words.emplace_back("fp8-kv");
  if (nccl) words.emplace_back("nccl");
  return words;
}

std::string Arm::name() const {
  std::string text = fmt::format("tp{}:{}", degree, precision.name());
  for (const std::string& option : options()) text += "+" + option;
  return text;
}

std::vector<Arm> parse_arms(std::string_view text) {
  std::vector<Arm> arms;
  for (const std::string& piece : split(text, ',')) arms.push_back(parse_arm(piece));
  return without_repeats(arms);
}

std::vector<Arm> with_options(std::vector<Arm> arms, bool fp8_head, bool fp8_activations) {
  add_options(arms, fp8_head, fp8_activations);
  if (fp8_head && std::none_of(arms.begin(), arms.end(), [](const Arm& arm) { return arm.fp8_head; })) {
    throw UsageError(
        "--fp8-head is for fp8 and mxfp4 arms, and --arms has none; for a BF16 arm write tp1:bf16+fp8-head");
  }
  if (fp8_activations && std::none_of(arms.begin(), arms.end(), [](const Arm& arm) { return arm.fp8_activations; })) {
    throw UsageError("--fp8-activations is for fp8 arms, and --arms has none");
  }
  return without_repeats(arms);
}

std::vector<Arm> default_arms(bool on_gpus, bool fp8_head, bool fp8_activations) {
  std::vector<Arm> arms = parse_arms(on_gpus ? kDefaultGpuArms : kDefaultCpuArms);
  add_options(arms, fp8_head, fp8_activations);
  arms.erase(std::unique(arms.begin(), arms.end()), arms.end());
  return arms;
}

MlpShare mlp_share(int whole_width, const Arm& arm, int index) {
  const int width = round_up(ceil_div(whole_width, arm.degree), col_multiple(arm.precision));
  return {{width * index, std::clamp(whole_width - width * index, 0, width)}, width};
}

std::vector<int> valid_degrees(const Model& model) {
  std::vector<int> degrees;
  for (int degree = 1; degree <= std::min(model.heads, model.vocabulary); ++degree) {
    const auto divides = [&](const Heads& heads) {
      return heads.kv_heads % degree == 0 || degree % heads.kv_heads == 0;
    };
    if (model.heads % degree == 0 && model.delta_nets.key_heads % degree == 0 &&
        std::ranges::all_of(model.kinds_of_heads(), divides))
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
  const auto first_token = [&](int shard) {
    return static_cast<int>(ceil_div<int64_t>(int64_t{model.vocabulary} * shard, degree));
  };
  return {.degree = degree,
          .index = index,
          .vocabulary = {first_token(index), first_token(index + 1) - first_token(index)}};
}

}  // namespace rankbench
