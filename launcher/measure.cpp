#include "launcher/measure.hpp"

#include "launcher/measurement.hpp"
#include "launcher/run_options.hpp"

namespace rankbench {

int measure(const Job& job, const std::vector<std::string>& only_suites) {
  RunOptions options = read_run_options(job);
  if (!only_suites.empty()) options.suites = only_suites;
  Measurement measurement(job, std::move(options));
  const Bench& bench = measurement.bench();
  Plan plan;
  job.world.agree([&] {
    plan = make_plan(bench.options, bench.machine);
    vet_plan(plan, bench);
  });
  measurement.start(count_cases(plan));
  for (const auto& [suite, cases] : plan) measurement.run(*suite, cases);
  return measurement.finish();
}

}  // namespace rankbench
