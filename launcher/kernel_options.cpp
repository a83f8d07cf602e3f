#include "launcher/kernel_options.hpp"

#include <fmt/format.h>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "kernels/operations.hpp"
#include "kernels/providers/providers.hpp"
#include "kernels/training/row_operations.hpp"

namespace rankbench {
namespace {

constexpr size_t kLongestList = 100;
constexpr int kMostRows = 1 << 24;
constexpr int kMostCols = 1 << 20;
constexpr int kMostMoeWidth = 1 << 16;
constexpr int kMostGemmSize = 1 << 18;
constexpr int kMostStackLayers = 256;

struct Dimension {
  const char* name;
  int most;
};

/// "4096x2048", each number from 1 to its limit.
std::vector<int> read_sizes(const std::string& flag, const std::string& text,
                            const std::vector<Dimension>& dimensions) {
  const std::vector<std::string> pieces = split(text, 'x');
  std::vector<int> sizes;
  std::vector<std::string> limits;
  for (size_t i = 0; i < dimensions.size(); ++i) {
    const int64_t size = pieces.size() == dimensions.size() ? parse_integer(pieces[i]).value_or(0) : 0;
    if (size >= 1 && size <= dimensions[i].most) sizes.push_back(static_cast<int>(size));
    limits.push_back(fmt::format("{} (1 to {})", dimensions[i].name, dimensions[i].most));
  }
  if (sizes.size() < dimensions.size())
    throw UsageError(fmt::format("--{} takes {}, not '{}'", flag, join(limits, " x "), text));
  return sizes;
}

template <class Read>
auto read_list(const Flags& flags, const std::string& flag, const Read& read) {
  std::vector<decltype(read(flag, flag))> items;
  const std::optional<std::string> text = flags.text(flag);
  if (!text) return items;
  const std::vector<std::string> pieces = split(lower_case(*text), ',');
  if (pieces.size() > kLongestList) throw UsageError(fmt::format("--{} takes at most {} entries", flag, kLongestList));
  for (const std::string& piece : pieces) items.push_back(read(flag, piece));
  return items;
}

MatrixShape read_shape(const std::string& flag, const std::string& text) {
  const std::vector<int> sizes = read_sizes(flag, text, {{"ROWS", kMostRows}, {"COLS", kMostCols}});
  return {sizes[0], sizes[1]};
}

int read_tokens(const std::string& flag, const std::string& text) {
  return read_sizes(flag, text, {{"a count", kMostTokens}})[0];
}

Format read_format(const std::string& /*flag*/, const std::string& text) { return Format::named(text); }

MoeShape read_moe_shape(const std::string& flag, const std::string& text) {
  const std::vector<int> sizes = read_sizes(
      flag, text,
      {{"EXPERTS", kMostExperts}, {"TOPK", kMostRoutedExperts}, {"HIDDEN", kMostMoeWidth}, {"FF", kMostMoeWidth}});
  if (sizes[1] > sizes[0]) throw UsageError(fmt::format("--{} '{}' routes to more experts than it has", flag, text));
  return {sizes[0], sizes[1], sizes[2], sizes[3]};
}

MoeFormats read_moe_formats(const std::string& flag, const std::string& text) {
  const std::vector<std::string> names = split(text, '-');
  if (names.size() > 2) throw UsageError(fmt::format("--{} takes FORMAT or GATEUP-DOWN, not '{}'", flag, text));
  return {Format::named(names.front()), Format::named(names.back())};
}

std::string read_recipe(const std::string& /*flag*/, const std::string& text) { return Recipe::named(text).name; }

GemmShape read_gemm_shape(const std::string& flag, const std::string& text) {
  const std::vector<int> sizes =
      read_sizes(flag, text, {{"M", kMostGemmSize}, {"N", kMostGemmSize}, {"K", kMostGemmSize}});
  return {sizes[0], sizes[1], sizes[2]};
}

StackShape read_stack_shape(const std::string& flag, const std::string& text) {
  const std::vector<int> sizes =
      read_sizes(flag, text, {{"LAYERS", kMostStackLayers}, {"WIDTH", kWidestRow}, {"TOKENS", kMostGemmSize}});
  if (sizes[1] % kRowMultiple != 0) {
    throw UsageError(fmt::format("--{} '{}': the width must be a multiple of {}", flag, text, kRowMultiple));
  }
  return {sizes[0], sizes[1], sizes[2]};
}

std::string read_provider(const std::string& /*flag*/, const std::string& text) {
  cpu::require_provider(text);
  return text;
}

}  // namespace

KernelOptions read_kernel_options(const Flags& flags) {
  return {read_list(flags, "shapes", read_shape),
          read_list(flags, "formats", read_format),
          read_list(flags, "tokens", read_tokens),
          read_list(flags, "moe-shapes", read_moe_shape),
          read_list(flags, "moe-formats", read_moe_formats),
          read_list(flags, "recipes", read_recipe),
          read_list(flags, "gemm-shapes", read_gemm_shape),
          read_list(flags, "stack-shapes", read_stack_shape),
          read_list(flags, "providers", read_provider),
          flags.has("all-shapes")};
}

}  // namespace rankbench
