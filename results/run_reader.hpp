// Reading a run piece by piece, so that its text is never in memory whole. Everything here throws UsageError.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "results/schema/run.hpp"

namespace rankbench {

/// Called on each record as it is read, on any thread, to drop what the caller has no use for.
using RecordTrimmer = std::function<void(Record&)>;

class RunReader {
 public:
  virtual ~RunReader() = default;

  /// Pieces may be cut anywhere.
  virtual void feed(std::string_view piece) = 0;
  virtual Run finish() = 0;
};

std::unique_ptr<RunReader> run_file_reader(RecordTrimmer trim = {});

/// A last line that was cut short is dropped. Without an end line, the run is incomplete.
std::unique_ptr<RunReader> journal_reader(RecordTrimmer trim = {});

}  // namespace rankbench
