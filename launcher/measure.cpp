#include "launcher/measure.hpp"

#include <fmt/chrono.h>

#include <sstream>

#include "core/text.hpp"
#include "launcher/run_options.hpp"
#include "launcher/version.hpp"
#include "results/run_folder.hpp"
#include "results/schema.hpp"
#include "results/text_report.hpp"
#include "suites/runner.hpp"

namespace rankbench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kProgressInterval{2};

/// Rank 0's side of a run: its folder, progress and report. A full disk costs the files, not the measurements.
class Recorder {
 public:
  Recorder(const Job& job, Run start)
      : run_(std::move(start)),
        folder_(job.flags.has("out") ? RunFolder(*job.flags.text("out"), run_) : RunFolder::with_dated_name(run_)) {}

  void show_progress(int number, const std::string& name) {
    const Clock::time_point now = Clock::now();
    if (number > 1 && now - last_progress_ < kProgressInterval) return;
    last_progress_ = now;
    tell(fmt::format("[{}/{}, {:.0f} s] {}", number, run_.info.planned_cases, elapsed(), name));
  }

  void add(std::vector<Record> records) {
    if (journal_works_) journal_works_ = saved([&] { folder_.append(records); });
    std::move(records.begin(), records.end(), std::back_inserter(run_.results));
  }

  Outcome finish(bool as_json) {
    run_.info.complete = true;
    run_.info.duration = elapsed();
    run_.info.outcome = outcome_of(run_.results, true);
    const bool on_disk = saved([&] { folder_.finish(run_); });
    if (on_disk) tell(fmt::format("results are in {}", (folder_.path() / "run.json").string()));
    if (!on_disk && run_.info.outcome == Outcome::kPass) run_.info.outcome = Outcome::kIncomplete;
    std::ostringstream json;
    if (as_json) write_run(json, run_);
    print_result(as_json ? json.str() : render_text(run_));
    return run_.info.outcome;
  }

 private:
  [[nodiscard]] double elapsed() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  static bool saved(const std::function<void()>& write) {
    try {
      write();
      return true;
    } catch (const std::system_error& error) {
      tell(error.what());
      return false;
    }
  }

  Run run_;
  RunFolder folder_;
  Clock::time_point start_ = Clock::now();
  Clock::time_point last_progress_;
  bool journal_works_ = true;
};

Run start_of_run(const Job& job, const RunOptions& options, const SeatedRank& seated, const Plan& plan) {
  std::vector<std::string> command = job.command_line;
  command.front() = "rankbench";  // where it is installed is nobody's business
  return {{.started = fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr))),
           .command = command,
           .version = kVersion,
           .commit = kCommit,
           .world_size = job.world.size(),
           .planned_cases = count_cases(plan),
           .seed = options.seed,
           .drill = options.drill.text,
           .notices = seated.placement.notices},
          seated.ranks,
          {}};
}

}  // namespace

int measure(const Job& job, const std::vector<std::string>& only_suites) {
  const Group& world = job.world;
  RunOptions options;
  world.agree([&] { options = read_run_options(job.flags, world.size()); });
  if (!only_suites.empty()) options.suites = only_suites;

  const SeatedRank seated = seat_ranks(job);
  Device& device = *seated.device;
  Teams teams(world, seated.node_of_rank, device);
  const int64_t own_free_bytes = device.free_bytes() / seated.placement.seats[world.rank()].sharers;
  Bench bench{options,
              {seated.placement.on_gpus, world.size()},
              world,
              device,
              teams,
              static_cast<int64_t>(world.min(static_cast<double>(own_free_bytes))),
              !seated.placement.shared};

  Plan plan;
  world.agree([&] {
    plan = make_plan(options, bench.machine);
    vet_plan(plan, bench);
  });
  std::optional<Recorder> recorder;
  world.agree([&] {
    if (world.rank() == 0) recorder.emplace(job, start_of_run(job, options, seated, plan));
  });

  run_plan(plan, bench, job.watchdog,
           {[&](int number, const std::string& name) { recorder->show_progress(number, name); },
            [&](std::vector<Record> records) { recorder->add(std::move(records)); }});

  job.watchdog.enter("writing the report");
  Outcome outcome = Outcome::kPass;
  world.agree([&] {
    if (recorder) outcome = recorder->finish(job.flags.has("json"));
  });
  job.watchdog.enter("shutting down");
  return exit_code_of(outcome);
}

}  // namespace rankbench
