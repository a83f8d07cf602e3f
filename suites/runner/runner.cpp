#include "suites/runner/runner.hpp"

#include <algorithm>

#include "results/schema/codec.hpp"
#include "suites/runner/case_run.hpp"

namespace rankbench {
namespace {

double rate_in(const Record& record) { return record.metric("bytes_per_second").value_or(0); }

std::vector<Record> gather_records(const Group& world, const Record& record, bool reports) {
  std::vector<Record> records;
  for (const std::string& json : world.gather(reports ? to_json(record) : "")) {
    if (!json.empty()) records.push_back(parse_record(json));
  }
  return records;
}

}  // namespace

/// Where a yardstick's own case was not selected, it still runs, unreported, for the cases that are shown against it.
void Runner::measure_missing(const char* yardstick, bool Case::*wanted, const std::vector<Case>& cases) {
  if (rates_.contains(yardstick) || !bench_.timed || std::ranges::count(cases, yardstick, &Case::name) > 0) return;
  if (std::ranges::none_of(cases, wanted)) return;
  const std::unique_ptr<Suite> suite = bandwidth_suite();
  const std::vector<Case> streams = suite->cases(bench_.options, bench_.machine);
  rates_[yardstick] =
      rate_in(CaseRun(bench_, *suite, *std::ranges::find(streams, yardstick, &Case::name), Drill::Kind::kNone).run(0));
}

double Runner::rate_of(const char* yardstick) const { return rates_.contains(yardstick) ? rates_.at(yardstick) : 0; }

/// `slow` and `stall` last the whole run. The others strike in the second case, or in the only one.
Drill::Kind Runner::present_drill(const Case& item) const {
  const Drill::Kind kind = bench_.options.drill.kind;
  const bool lasts = kind == Drill::Kind::kSlow || kind == Drill::Kind::kStall;
  if (kind == Drill::Kind::kCorrupt && item.corrupt_in_any_place) return kind;
  return lasts || number_ == std::min(2, planned_cases_) ? kind : Drill::Kind::kNone;
}

void Runner::run(Suite& suite, const std::vector<Case>& cases) {
  const bool is_root = bench_.world.rank() == 0;
  measure_missing(kCeilingCase, &Case::wants_ceiling, cases);
  measure_missing(kCopyCase, &Case::wants_copy_rate, cases);
  bench_.watchdog.enter("setting up the suite " + suite.name());
  suite.set_up(cases, bench_);
  for (const Case& item : cases) {
    ++number_;
    bench_.watchdog.enter(item.name + ", forming groups");
    if (is_root) observer_.case_starting(item);
    CaseRun run(bench_, suite, item, present_drill(item));
    Record record = run.run(rate_of(kCeilingCase), [&](const std::optional<Record>& so_far, double seconds) {
      std::vector<Record> records = gather_records(bench_.world, so_far.value_or(Record{}), so_far.has_value());
      if (is_root) observer_.case_progressed(std::move(records), seconds, suite.duration(item).value_or(0));
    });
    const bool is_yardstick = item.name == kCeilingCase || item.name == kCopyCase;
    if (is_yardstick && (run.reports() || !rates_.contains(item.name))) rates_[item.name] = rate_in(record);
    if (const double copy = rate_of(kCopyCase); item.wants_copy_rate && copy > 0 && rate_in(record) > 0) {
      record.metrics.insert({{"copy_rate", copy}, {"share_of_copy", rate_in(record) / copy}});
    }
    bench_.watchdog.enter(item.name + ", gathering results");
    std::vector<Record> records = gather_records(bench_.world, record, run.reports());
    if (is_root) observer_.case_finished(std::move(records));
  }
}

}  // namespace rankbench
