// Parses a long list of records on several threads.
#pragma once

#include <deque>
#include <future>

#include "results/run_reader.hpp"

namespace rankbench {

class RecordBatches {
 public:
  explicit RecordBatches(RecordTrimmer trim) : trim_(std::move(trim)) {}

  /// The JSON of the next record. A fault in it waits for `finish`.
  void add(std::string text);

  [[nodiscard]] size_t count() const { return count_; }

  /// In the order given. Throws UsageError for the first that is faulty.
  std::vector<Record> finish();

 private:
  void start_batch(std::launch policy);
  void collect_oldest();

  RecordTrimmer trim_;
  size_t count_ = 0;
  std::vector<std::string> texts_;
  size_t text_bytes_ = 0;
  std::deque<std::future<std::vector<Record>>> batches_;
  std::vector<Record> records_;
  std::exception_ptr fault_;
};

}  // namespace rankbench
