// nccl-tests logs, as one run.
#pragma once

#include <filesystem>

#include "results/nccl_tests/sweep.hpp"
#include "results/schema/run.hpp"

namespace rankbench {

class Importer {
 public:
  /// `collective` is for logs that do not name theirs.
  explicit Importer(std::optional<Collective> collective = std::nullopt) : given_(collective) {}

  /// Takes text or JSON, and returns false if it is no log. Throws UsageError, with the cause but not the name.
  /// `name` is a path within the folder that is called `folder`.
  bool add(const std::string& name, std::string_view text, const std::string& folder = "");

  void add_notice(std::string notice) { notices_.push_back(std::move(notice)); }

  /// Something that should have given records and cannot. It makes the run incomplete.
  void add_gap(std::string notice);

  /// Leaves the command, version and time to the caller.
  [[nodiscard]] Run run() const;

 private:
  void add_sweep(nccl_tests::Sweep sweep, const std::string& folder);

  std::optional<Collective> given_;
  std::vector<nccl_tests::Sweep> sweeps_;
  std::vector<Collective> collectives_;  // of each sweep
  std::vector<std::string> notices_;
  size_t gaps_ = 0;
  std::string first_gap_;
  size_t estimated_bytes_ = 0;  // of run.json
};

/// Reads files, and folders with all that is in them. Throws UsageError naming the file and the cause, except for
/// a file in a folder that is no log: that one is named in the run's notices.
Run import_logs(const std::vector<std::filesystem::path>& paths, std::optional<Collective> collective);

}  // namespace rankbench
