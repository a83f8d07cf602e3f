// Finds the logs among files and folders.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/text_file.hpp"
#include "core/units.hpp"
#include "results/nccl_tests/importer.hpp"

namespace rankbench {
namespace {

namespace fs = std::filesystem;

constexpr size_t kLargestLog = 256 * kMiB;
constexpr size_t kMostFiles = 100'000;
constexpr const char* kNoLog =
    "it is not an nccl-tests log: it has no rank lines or table, and does not start as -J's JSON does";

struct LogFile {
  fs::path path;
  std::string name;  // within the folder that was given
  bool in_folder = false;
};

/// In the order of their paths, which is the order of attempts. Hidden files and folders are left out.
std::vector<LogFile> files_in(const fs::path& folder) {
  std::vector<LogFile> files;
  try {
    size_t entries = 0;
    for (fs::recursive_directory_iterator entry(folder), end; entry != end; ++entry) {
      if (++entries > kMostFiles) {
        throw UsageError(
            fmt::format("cannot import {}: it is over the limit of {} files", folder.string(), kMostFiles));
      }
      if (entry->path().filename().string().starts_with('.')) {
        entry.disable_recursion_pending();
      } else if (entry->is_symlink() || !entry->is_directory()) {
        files.push_back({entry->path(), entry->path().lexically_relative(folder).string(), true});
      }
    }
  } catch (const fs::filesystem_error& error) {
    throw UsageError(fmt::format("cannot list all of {}: {}", folder.string(), error.code().message()));
  }
  std::sort(files.begin(), files.end(),
            [](const LogFile& first, const LogFile& second) { return first.name < second.name; });
  return files;
}

/// Each once, however many ways it was named.
std::vector<LogFile> files_of(const std::vector<fs::path>& paths) {
  std::vector<LogFile> files;
  std::set<std::string> seen;
  for (const fs::path& path : paths) {
    std::error_code error;
    for (LogFile& file :
         fs::is_directory(path, error) ? files_in(path) : std::vector<LogFile>{{path, path.filename()}}) {
      const fs::path real = fs::canonical(file.path, error);
      if (error || seen.insert(real).second) files.push_back(std::move(file));
    }
  }
  return files;
}

bool has_extension(const fs::path& path, const std::set<std::string>& extensions) {
  return extensions.contains(lower_case(path.extension().string()));
}

bool is_packed(const fs::path& path) { return has_extension(path, {".gz", ".tgz", ".zip", ".xz", ".zst", ".bz2"}); }

/// Returns why the file is no log, or nothing if it was added.
std::string add_file(Importer& importer, const LogFile& file) {
  std::error_code error;
  // Opening a pipe that merely lies in a folder would wait for ever.
  if (file.in_folder && !fs::is_regular_file(file.path, error)) return "it is not a regular file";
  if (is_packed(file.path)) return "it is compressed; unpack it first";
  std::string text;
  try {
    text = read_text_file(file.path, kLargestLog);
  } catch (const UsageError& unreadable) {
    return unreadable.what();
  }
  fs::path folder = fs::absolute(file.path, error).lexically_normal();
  for (auto levels = std::ranges::count(file.name, '/'); levels >= 0; --levels) folder = folder.parent_path();
  return importer.add(file.name, text, folder.filename()) ? "" : kNoLog;
}

}  // namespace

Run import_logs(const std::vector<fs::path>& paths, std::optional<Collective> collective) {
  Importer importer(collective);
  bool any_log = false;
  std::string first_refusal;
  for (const LogFile& file : files_of(paths)) {
    const auto refusal = [&](std::string_view cause) {
      return fmt::format("cannot import {}: {}", file.path.string(), cause);
    };
    std::string cause;
    try {
      cause = add_file(importer, file);
    } catch (const UsageError& error) {
      throw UsageError(refusal(error.what()));
    }
    any_log = any_log || cause.empty();
    if (cause.empty()) continue;
    if (!file.in_folder) throw UsageError(refusal(cause));
    if (first_refusal.empty()) first_refusal = refusal(cause);
    // A job that never started leaves such a file, with nothing in it or only the launcher's complaint.
    if (has_extension(file.path, {".log", ".out"}) || is_packed(file.path)) {
      importer.add_gap(fmt::format("{} gives no result: {}", file.name, cause));
    } else {
      importer.add_notice(fmt::format("{} is left out: {}", file.name, cause));
    }
  }
  if (any_log) return importer.run();
  throw UsageError(fmt::format("found no nccl-tests log in {}{}", paths.empty() ? "" : paths.front().string(),
                               first_refusal.empty() ? "" : "; " + first_refusal));
}

}  // namespace rankbench
