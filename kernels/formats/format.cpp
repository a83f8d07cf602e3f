#include "kernels/formats/format.hpp"

#include <fmt/format.h>

#include "core/errors.hpp"
#include "core/text.hpp"

namespace rankbench {

std::vector<Format> Format::all() {
  return std::apply([](auto... formats) { return std::vector<Format>{of<decltype(formats)>()...}; }, FormatList{});
}

Format Format::named(std::string_view name) {
  std::vector<std::string> names;
  for (const Format format : all()) {
    if (format.name() == lower_case(name)) return format;
    names.emplace_back(format.name());
  }
  throw UsageError(fmt::format("unknown format '{}'; the formats are {}", name, join(names, ", ")));
}

const char* Format::name() const {
  return visit([](auto format) { return decltype(format)::kName; });
}

int Format::block_cols() const {
  return visit([](auto format) { return decltype(format)::kBlockCols; });
}

int64_t Format::row_bytes(int64_t cols) const {
  if (cols % block_cols() != 0) {
    throw UsageError(fmt::format("{} needs a multiple of {} columns, not {}", name(), block_cols(), cols));
  }
  return cols / block_cols() * visit([](auto format) { return int64_t{sizeof(typename decltype(format)::Block)}; });
}

int64_t Format::matrix_bytes(int64_t rows, int64_t cols) const {
  return rows * (row_bytes(cols) + (has_row_scales() ? int64_t{sizeof(float)} : 0));
}

}  // namespace rankbench
