#include "core/text_file.hpp"

#include <fmt/format.h>

#include <fstream>
#include <vector>

#include "core/errors.hpp"
#include "core/units.hpp"

namespace rankbench {

void read_text_file(const std::filesystem::path& path, size_t most_bytes,
                    const std::function<void(std::string_view)>& take) {
  const auto require_within_limit = [&](size_t bytes) {
    if (bytes <= most_bytes) return;
    const bool in_gib = most_bytes % kGiB == 0;
    throw UsageError(
        fmt::format("it is over the limit of {} {}", most_bytes / (in_gib ? kGiB : kMiB), in_gib ? "GiB" : "MiB"));
  };
  std::ifstream file(path, std::ios::binary);
  if (!file) throw UsageError(std::generic_category().message(errno));
  std::error_code size_unknown;
  if (const size_t size = std::filesystem::file_size(path, size_unknown); !size_unknown) require_within_limit(size);
  std::vector<char> buffer(kMiB);
  for (size_t total = 0; file;) {
    file.read(buffer.data(), std::ssize(buffer));
    std::string_view piece(buffer.data(), file.gcount());
    const bool is_first = total == 0;
    require_within_limit(total += piece.size());
    if (is_first) {
      if (piece.substr(0, 4).find('\0') != std::string::npos)
        throw UsageError("it is UTF-16 or binary; save it as UTF-8");
      if (piece.starts_with("\xEF\xBB\xBF")) piece.remove_prefix(3);
      if (piece.empty()) throw UsageError("it is empty");
    }
    take(piece);
  }
}

std::string read_text_file(const std::filesystem::path& path, size_t most_bytes) {
  std::string text;
  read_text_file(path, most_bytes, [&](std::string_view piece) { text += piece; });
  return text;
}

}  // namespace rankbench
