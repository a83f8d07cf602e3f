#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace rankbench {

/// The whole file, without a byte-order mark. Throws UsageError, with the cause but not the path, if it is unreadable,
/// empty, not UTF-8 or over the limit, which is a whole number of MiB.
std::string read_text_file(const std::filesystem::path& path, size_t most_bytes);

/// The same, a piece at a time.
void read_text_file(const std::filesystem::path& path, size_t most_bytes,
                    const std::function<void(std::string_view)>& take);

}  // namespace rankbench
