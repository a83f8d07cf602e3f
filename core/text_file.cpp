#include "core/text_file.hpp"

#include <fmt/format.h>

#include <fstream>
#include <vector>

#include "core/errors.hpp"
#include "core/units.hpp"

namespace rankbench {

std::string read_text_file(const std::filesystem::path& path, size_t most_bytes) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw UsageError(std::generic_category().message(errno));
  std::error_code size_unknown;
  const bool too_large = std::filesystem::file_size(path, size_unknown) > most_bytes && !size_unknown;
  std::string text;
  std::vector<char> piece(kMiB);
  while (file && !too_large && text.size() <= most_bytes) {
    file.read(piece.data(), std::ssize(piece));
    text.append(piece.data(), file.gcount());
    if (text.substr(0, 4).find('\0') != std::string::npos) throw UsageError("it is UTF-16 or binary; save it as UTF-8");
  }
  if (too_large || text.size() > most_bytes) {
    const bool in_gib = most_bytes % kGiB == 0;
    throw UsageError(
        fmt::format("it is over the limit of {} {}", most_bytes / (in_gib ? kGiB : kMiB), in_gib ? "GiB" : "MiB"));
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  if (text.empty()) throw UsageError("it is empty");
  return text;
}

}  // namespace rankbench
