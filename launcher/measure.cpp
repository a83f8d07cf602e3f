#include "launcher/measure.hpp"

#include "launcher/measurement.hpp"
#include "launcher/run_options.hpp"
#include "launcher/standards_flags.hpp"

namespace rankbench {

int measure(const Job& job, const std::vector<std::string>& only_suites) {
  RunOptions options = read_run_options(job);
  if (!only_suites.empty()) options.suites = only_suites;
  std::optional<Requirements> floor;
  job.world.agree([&] { floor = plan_of_floor(job.flags); });
  Measurement measurement(job, std::move(options));
  const Bench& bench = measurement.bench();
  Plan plan;
  job.world.agree([&] {
    plan = make_plan(bench.options, bench.machine);
    vet_plan(plan, bench);
  });
  measurement.start(count_cases(plan), {.conclude = bring_verdict_up_to_date}, [&](Run& run) { run.plan = floor; });
  for (const auto& [suite, cases] : plan) measurement.run(*suite, cases);
  return measurement.finish();
}

}  // namespace rankbench
