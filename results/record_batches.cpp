#include "results/record_batches.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "core/errors.hpp"
#include "core/units.hpp"
#include "results/record_json.hpp"

namespace rankbench {
namespace {

constexpr size_t kBatchBytes = 2 * kMiB;
constexpr size_t kLeastBytes = 128;  // that a text counts as, so that empty ones fill a batch too

std::vector<Record> parse_batch(const std::vector<std::string>& texts, size_t before, const RecordTrimmer& trim) {
  std::vector<Record> records;
  records.reserve(texts.size());
  try {
    for (const std::string& text : texts) {
      records.push_back(parse_record(text));
      if (trim) trim(records.back());
    }
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("item {}: {}", before + records.size() + 1, error.what()));
  }
  return records;
}

}  // namespace

void RecordBatches::add(std::string text) {
  ++count_;
  if (fault_) return;
  text_bytes_ += std::max(text.size(), kLeastBytes);
  texts_.push_back(std::move(text));
  if (text_bytes_ >= kBatchBytes) start_batch(std::launch::async | std::launch::deferred);
}

std::vector<Record> RecordBatches::finish() {
  start_batch(std::launch::deferred);
  while (!batches_.empty()) collect_oldest();
  if (fault_) std::rethrow_exception(fault_);
  return std::move(records_);
}

void RecordBatches::start_batch(std::launch policy) {
  // One thread cannot cut out records for any more.
  static const size_t kMostAtOnce = std::clamp<size_t>(std::thread::hardware_concurrency() + 1, 2, 6);
  if (batches_.size() == kMostAtOnce) collect_oldest();
  const size_t before = count_ - texts_.size();
  batches_.push_back(std::async(policy, parse_batch, std::exchange(texts_, {}), before, trim_));
  text_bytes_ = 0;
}

void RecordBatches::collect_oldest() {
  try {
    std::ranges::move(batches_.front().get(), std::back_inserter(records_));
  } catch (const UsageError&) {
    if (!fault_) fault_ = std::current_exception();
  }
  batches_.pop_front();
}

}  // namespace rankbench
