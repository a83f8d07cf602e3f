#include "suites/runner.hpp"

#include <algorithm>

#include "results/schema.hpp"
#include "suites/case_run.hpp"

namespace rankbench {
namespace {

double ceiling_in(const Record& record) { return record.metric("ceiling").value_or(0); }

/// Where the ceiling's own case was not selected, it still runs, unreported, for the cases that are shown against it.
double measure_missing_ceiling(const Plan& plan, Bench& bench, Watchdog& watchdog) {
  bool wanted = false;
  for (const PlannedSuite& planned : plan) {
    for (const Case& item : planned.cases) {
      if (item.name == kCeilingCase) return 0;
      wanted = wanted || item.wants_ceiling;
    }
  }
  if (!wanted || !bench.timed) return 0;
  const std::unique_ptr<Suite> suite = bandwidth_suite();
  const Case read = suite->cases(bench.options, bench.machine).front();
  return ceiling_in(CaseRun(bench, watchdog, *suite, read, Drill::Kind::kNone).run(0));
}

/// `slow` lasts the whole run. The others strike in the second case, or in the only one.
Drill::Kind drill_in_case(const Drill& drill, int number, int cases) {
  return drill.kind == Drill::Kind::kSlow || number == std::min(2, cases) ? drill.kind : Drill::Kind::kNone;
}

std::vector<Record> gather_records(const Group& world, const Record& record, bool reports) {
  std::vector<Record> records;
  for (const std::string& json : world.gather(reports ? to_json(record) : "")) {
    if (!json.empty()) records.push_back(parse_record(json));
  }
  return records;
}

}  // namespace

void run_plan(const Plan& plan, Bench& bench, Watchdog& watchdog, const RunObserver& observer) {
  const bool is_root = bench.world.rank() == 0;
  double ceiling = measure_missing_ceiling(plan, bench, watchdog);
  int number = 0;
  for (const auto& [suite, cases] : plan) {
    watchdog.enter("setting up the suite " + suite->name());
    suite->set_up(cases, bench);
    for (const Case& item : cases) {
      ++number;
      if (is_root) observer.case_starting(number, item.name);
      CaseRun run(bench, watchdog, *suite, item, drill_in_case(bench.options.drill, number, count_cases(plan)));
      const Record record = run.run(ceiling);
      if (item.name == kCeilingCase) ceiling = ceiling_in(record);
      watchdog.enter(item.name + ", gathering results");
      std::vector<Record> records = gather_records(bench.world, record, run.leads_team());
      if (is_root) observer.case_finished(std::move(records));
    }
  }
}

}  // namespace rankbench
