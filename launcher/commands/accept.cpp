#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "acceptance/judge/judge.hpp"
#include "acceptance/plan/estimate.hpp"
#include "acceptance/plan/round_cases.hpp"
#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "launcher/commands/accept_options.hpp"
#include "launcher/measurement.hpp"
#include "ranks/mpi_runtime.hpp"
#include "results/report/report.hpp"

namespace rankbench {
namespace {

using namespace acceptance;

/// The ranks of each host, in the order of their first.
std::vector<int> node_sizes_of(const std::vector<std::string>& hosts) {
  std::map<std::string_view, size_t> nodes;
  std::vector<int> sizes;
  for (const std::string& host : hosts) {
    const auto [node, is_new] = nodes.try_emplace(host, sizes.size());
    ++(is_new ? sizes.emplace_back() : sizes[node->second]);
  }
  return sizes;
}

/// For the job as it was launched, or as large as the --expect flags say. It needs no device.
int dry_run(const Job& job, const AcceptOptions& options) {
  std::vector<int> sizes = node_sizes_of(job.world.gather(host_name()));
  if (job.world.rank() != 0) return 0;
  const Requirements& expected = options.plan.requirements;
  if (expected.nodes > 0 || expected.gpus_per_node > 0) {
    sizes = std::vector(expected.nodes > 0 ? expected.nodes : sizes.size(),
                        expected.gpus_per_node > 0 ? expected.gpus_per_node : sizes.front());
  }
  print_result(render_plan(options.plan, sizes, options.on_gpus));
  return 0;
}

void require_time(const Estimate& needed) {
  const std::optional<double> left = seconds_left_in_job();
  if (!left || needed.seconds <= *left) return;
  const std::string times = fmt::format("the plan takes about {}, and the Slurm job has {} left",
                                        format_duration(needed.seconds), format_duration(std::max(*left, 0.0)));
  if (needed.least_seconds <= *left) return tell(times + ", so it may be cut short");
  throw UsageError(fmt::format("{}. Ask for more, as in `sbatch --time={:.0f}`, or give a shorter --soak or --plan",
                               times, std::ceil(needed.seconds / 60 * 1.1) + 10));
}

void vet_launch(const Measurement& measurement, const AcceptOptions& options) {
  if (options.on_gpus && !measurement.placed().placement.on_gpus) {
    throw UsageError(
        "accept never falls back to CPUs, where a pass would say nothing of the GPUs; to rehearse, give --device cpu");
  }
  std::vector<std::string> cases;
  cases.reserve(options.plan.requirements.cases.size());
  for (const RequiredCase& item : options.plan.requirements.cases) cases.push_back(item.name);
  options.standards.baseline.require_overlap(measurement.placed().ranks, cases);
}

/// The verdict is given however the job ends, from the watchdog's thread if need be.
Reporting verdict_reporting(const Standards& standards) {
  return {.conclude =
              [standards](Run& run) {
                run.verdict = judge(run, standards);
                run.info.outcome = run.verdict->status;
              },
          .render = [](const Run& run) { return render_verdict(*run.verdict); }};
}

void run_rounds(const Job& job, Measurement& measurement, const RoundCases& round_cases, const AcceptOptions& options) {
  std::vector<Round> previous;
  while (true) {
    job.watchdog.enter("choosing the next round");
    const std::vector<Round> rounds = unflatten(from_bytes<int>(job.world.from_first_rank(
        [&] { return to_bytes(flatten(next_rounds(measurement.so_far(), options.standards))); })));
    // The same again would mean that it gave no records, which the verdict lists as missing.
    if (rounds.empty() || rounds == previous) return;
    for (const Round& round : rounds) {
      if (round.attempt > 1 && job.world.rank() == 0) {
        tell(fmt::format("retesting {} on {}", options.plan.requirements.cases[round.item].name,
                         describe_ranks(joined(round.groups))));
      }
      const RoundCases::Selection selection = round_cases.cases_of(round);
      measurement.run(selection.suite, selection.cases);
    }
    previous = rounds;
  }
}

int accept(const Job& job) {
  const AcceptOptions options = read_accept_options(job);
  if (job.flags.has("dry-run")) return dry_run(job, options);
  Measurement measurement(job, options.run, Inventory::kTake);
  std::optional<RoundCases> round_cases;
  std::vector<std::string> nodes;
  for (const int node : measurement.placed().node_of_rank) nodes.push_back(std::to_string(node));
  const Estimate needed = estimate(options.plan, node_sizes_of(nodes), options.on_gpus);
  job.world.agree([&] {
    vet_launch(measurement, options);
    if (job.world.rank() == 0) require_time(needed);
    round_cases.emplace(options.plan, measurement.bench());
  });
  const Requirements& requirements = options.plan.requirements;
  const char* own_node = std::getenv(kSlurmNodeName);
  const std::vector<std::string> slurm_nodes = job.world.gather(own_node != nullptr ? own_node : "");
  measurement.start(static_cast<int>(needed.rounds), verdict_reporting(options.standards), [&](Run& run) {
    run.plan = requirements;
    for (RankInfo& rank : run.ranks) {
      if (!slurm_nodes[rank.rank].empty()) rank.environment[kSlurmNodeName] = slurm_nodes[rank.rank];
    }
  });
  run_rounds(job, measurement, *round_cases, options);
  return measurement.finish();
}

}  // namespace

Command accept_command() {
  return {"accept",
          {},
          "Cluster acceptance: measures, judges, retests, and names the bad GPU, node or link",
          accept_flags(),
          [](const Command& command, const std::vector<std::string>& arguments) {
            return run_job(command, with_accept_defaults(arguments), accept);
          }};
}

}  // namespace rankbench
