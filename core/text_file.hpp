// Text files of any size, read and written piece by piece.
#pragma once

#include <filesystem>
#include <functional>
#include <ostream>
#include <string>

namespace rankbench {

/// Gives a file's text without a byte-order mark, a piece at each call, and then nothing. It throws UsageError, with
/// the cause but not the path, if the file is unreadable, empty, UTF-16 or over the limit, a whole number of MiB.
std::function<std::string_view()> open_text_file(const std::filesystem::path& path, size_t most_bytes);

/// The same, whole.
std::string read_text_file(const std::filesystem::path& path, size_t most_bytes);

using TextWriter = std::function<void(std::ostream&)>;

/// Hands what `write` writes to `take`, some MiB at a time. What `take` throws passes through.
void write_in_pieces(const TextWriter& write, const std::function<void(std::string_view)>& take);

}  // namespace rankbench
