#include <fmt/format.h>

#include <algorithm>

#include "acceptance/judge/judge.hpp"
#include "acceptance/plan/round_cases.hpp"
#include "core/errors.hpp"
#include "core/text.hpp"
#include "launcher/accept_options.hpp"
#include "launcher/measurement.hpp"
#include "ranks/mpi_runtime.hpp"
#include "results/text_verdict.hpp"

namespace rankbench {
namespace {

using namespace acceptance;

/// For the job as it was launched, or as large as the --expect flags say. It needs no device.
int dry_run(const Job& job, const AcceptOptions& options) {
  const std::vector<std::string> hosts = job.world.gather(host_name());
  if (job.world.rank() != 0) return 0;
  const Requirements& expected = options.plan.requirements;
  std::vector<RankInfo> ranks;
  if (expected.nodes == 0 && expected.gpus_per_node == 0) {
    for (const std::string& host : hosts) ranks.push_back({static_cast<int>(ranks.size()), host});
  } else {
    const auto nodes = expected.nodes > 0 ? expected.nodes : std::ssize(std::set(hosts.begin(), hosts.end()));
    const auto each = expected.gpus_per_node > 0 ? expected.gpus_per_node : std::ranges::count(hosts, hosts.front());
    for (int rank = 0; rank < nodes * each; ++rank) ranks.push_back({rank, std::to_string(rank / each)});
  }
  print_result(render_plan(options.plan, Fleet(ranks), options.on_gpus));
  return 0;
}

void vet_launch(const Measurement& measurement, const AcceptOptions& options) {
  if (options.on_gpus && !measurement.seated().placement.on_gpus) {
    throw UsageError(
        "accept never falls back to CPUs, where a pass would say nothing of the GPUs; to rehearse, give --device cpu");
  }
  std::vector<std::string> cases;
  cases.reserve(options.plan.requirements.cases.size());
  for (const RequiredCase& item : options.plan.requirements.cases) cases.push_back(item.name);
  options.standards.baseline.require_overlap(measurement.seated().ranks, cases);
}

int count_planned_rounds(const Job& job, const Requirements& plan, const std::vector<RankInfo>& ranks) {
  size_t rounds = 0;
  for (const RequiredCase& item : plan.cases) rounds += planned_groups(item, Fleet(ranks)).size();
  return static_cast<int>(job.world.max(static_cast<double>(rounds)));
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
  job.world.agree([&] {
    vet_launch(measurement, options);
    round_cases.emplace(options.plan, measurement.bench());
  });
  const Requirements& requirements = options.plan.requirements;
  const char* own_node = std::getenv(kSlurmNodeName);
  const std::vector<std::string> slurm_nodes = job.world.gather(own_node != nullptr ? own_node : "");
  measurement.start(count_planned_rounds(job, requirements, measurement.seated().ranks),
                    verdict_reporting(options.standards), [&](Run& run) {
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
