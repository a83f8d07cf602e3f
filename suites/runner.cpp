#include "suites/runner.hpp"

#include <algorithm>

#include "results/schema.hpp"
#include "suites/case_run.hpp"

namespace rankbench {
namespace {

double ceiling_in(const Record& record) { return record.metric("ceiling").value_or(0); }

std::vector<Record> gather_records(const Group& world, const Record& record, bool reports) {
  std::vector<Record> records;
  for (const std::string& json : world.gather(reports ? to_json(record) : "")) {
    if (!json.empty()) records.push_back(parse_record(json));
  }
  return records;
}

}  // namespace

/// Where the ceiling's own case was not selected, it still runs, unreported, for the cases that are shown against it.
void Runner::measure_missing_ceiling(const std::vector<Case>& cases) {
  const auto any = [&](const auto& holds) { return std::any_of(cases.begin(), cases.end(), holds); };
  if (ceiling_ || !bench_.timed || any([](const Case& item) { return item.name == kCeilingCase; })) return;
  if (!any([](const Case& item) { return item.wants_ceiling; })) return;
  const std::unique_ptr<Suite> suite = bandwidth_suite();
  const Case read = suite->cases(bench_.options, bench_.machine).front();
  ceiling_ = ceiling_in(CaseRun(bench_, *suite, read, Drill::Kind::kNone).run(0));
}

/// `slow` and `stall` last the whole run. The others strike in the second case, or in the only one.
Drill::Kind Runner::present_drill(const Case& item) const {
  const Drill::Kind kind = bench_.options.drill.kind;
  const bool lasts = kind == Drill::Kind::kSlow || kind == Drill::Kind::kStall;
  if (kind == Drill::Kind::kCorrupt && item.corrupt_in_any_place) return kind;
  return lasts || number_ == std::min(2, planned_cases_) ? kind : Drill::Kind::kNone;
}

void Runner::run(Suite& suite, const std::vector<Case>& cases) {
  const bool is_root = bench_.world.rank() == 0;
  measure_missing_ceiling(cases);
  bench_.watchdog.enter("setting up the suite " + suite.name());
  suite.set_up(cases, bench_);
  for (const Case& item : cases) {
    ++number_;
    bench_.watchdog.enter(item.name + ", forming groups");
    if (is_root) observer_.case_starting(number_, item.name);
    CaseRun run(bench_, suite, item, present_drill(item));
    const Record record = run.run(ceiling_.value_or(0));
    if (item.name == kCeilingCase && (run.reports() || !ceiling_)) ceiling_ = ceiling_in(record);
    bench_.watchdog.enter(item.name + ", gathering results");
    std::vector<Record> records = gather_records(bench_.world, record, run.reports());
    if (is_root) observer_.case_finished(std::move(records));
  }
}

}  // namespace rankbench
