#include "launcher/measurement.hpp"

#include <fmt/chrono.h>

#include "launcher/run_options.hpp"
#include "launcher/standards_flags.hpp"
#include "launcher/version.hpp"

namespace rankbench {
namespace {

std::vector<int> mig_ranks(const Placement& placement) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(placement.slots); ++rank) {
    if (placement.slots[rank].is_mig_slice) ranks.push_back(rank);
  }
  return ranks;
}

PeerSetting peer_setting(const Placement& placement) {
  return {.sharers = std::ranges::max(placement.slots, {}, &Slot::sharers).sharers};
}

int64_t least_free_bytes(const Group& world, const PlacedRank& placed) {
  const int64_t own = placed.device->free_bytes() / placed.placement.slots[world.rank()].sharers;
  return static_cast<int64_t>(world.min(static_cast<double>(own)));
}

}  // namespace

Measurement::Measurement(const Job& job, RunOptions options, Inventory inventory)
    : job_(job),
      options_(std::move(options)),
      placed_(set_up_ranks(job, inventory)),
      teams_(job.world, placed_.node_of_rank, *placed_.device, mig_ranks(placed_.placement),
             peer_setting(placed_.placement)),
      bench_{options_,
             {placed_.placement.on_gpus, job.world.size()},
             job.world,
             job.watchdog,
             *placed_.device,
             teams_,
             least_free_bytes(job.world, placed_),
             !placed_.placement.shared || job.flags.has("dry-timing"),
             placed_.placement.shared} {}

Run Measurement::start_of_run(int planned_cases) const {
  std::vector<std::string> command = job_.command_line;
  command.front() = "rankbench";  // where it is installed is nobody's business
  return {.info = {.started = fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr))),
                   .command = command,
                   .version = kVersion,
                   .commit = kCommit,
                   .world_size = job_.world.size(),
                   .planned_cases = planned_cases,
                   .seed = options_.seed,
                   .drill = options_.drill.text,
                   .notices = placed_.notices},
          .ranks = placed_.ranks};
}

void Measurement::stop_if_unsaved(const std::function<void()>& write) const {
  try {
    write();
  } catch (const std::system_error& error) {
    job_.watchdog.stop({fmt::format("rank 0 {}", error.what()), {}, "Free some space, or choose another --out"});
  }
}

void Measurement::start(int planned_cases, Reporting reporting, const std::function<void(Run&)>& amend) {
  const Group& world = job_.world;
  job_.watchdog.enter("starting the journal");
  const std::string folder = world.from_first_rank([&] {
    Run run = start_of_run(planned_cases);
    if (amend) amend(run);
    recorder_ = std::make_shared<Recorder>(std::move(run), job_.flags.text("out"), job_.flags.has("json"),
                                           std::move(reporting));
    job_.watchdog.set_saver(recorder_);
    return recorder_->folder().string();
  });
  const std::string started = world.broadcast(recorder_ ? so_far().info.started : "");
  if (!recorder_ && !folder.empty()) job_.watchdog.set_saver(backup_saver(folder, started));
  runner_.emplace(
      bench_, planned_cases,
      RunObserver{
          [this](const Case& item) { stop_if_unsaved([&] { recorder_->start_case(item.name, item.attempt == 1); }); },
          [this](std::vector<Record> records, double seconds, double planned_seconds) {
            stop_if_unsaved([&] { recorder_->keep_unfinished(std::move(records), seconds, planned_seconds); });
          },
          [this](std::vector<Record> records) { stop_if_unsaved([&] { recorder_->add(std::move(records)); }); }});
}

int Measurement::finish() {
  job_.watchdog.enter("writing the report");
  int exit_code = 0;
  job_.world.agree([&] {
    if (recorder_) exit_code = recorder_->finish();
  });
  job_.watchdog.enter("shutting down");
  return exit_code;
}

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
