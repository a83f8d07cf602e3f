// A run on disk: journal.jsonl as it goes, run.json at its end.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>

#include "results/run.hpp"

namespace rankbench {

class RunFolder {
 public:
  /// Creates the folder and starts its journal. Throws UsageError if it cannot, or if a run is already there.
  RunFolder(std::filesystem::path path, const Run& start);

  /// The same, in a new folder of the current one that is named for the time.
  static RunFolder with_dated_name(const Run& start);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  /// Both are on disk when they return, and throw std::system_error otherwise. run.json appears whole or not at all.
  void append(const std::vector<Record>& records);
  void finish(const Run& run);

 private:
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  std::filesystem::path path_;
  File journal_{nullptr, std::fclose};
};

/// Takes a run's folder, its run.json or its journal. Throws UsageError naming the file and the cause.
Run load_run(const std::filesystem::path& path);

}  // namespace rankbench
