#include "launcher/measurement.hpp"

#include <fmt/chrono.h>

#include "launcher/version.hpp"

namespace rankbench {
namespace {

std::vector<int> mig_ranks(const Placement& placement) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(placement.seats); ++rank) {
    if (placement.seats[rank].is_mig_slice) ranks.push_back(rank);
  }
  return ranks;
}

PeerSetting peer_setting(const Placement& placement) {
  return {.sharers = std::ranges::max(placement.seats, {}, &Seat::sharers).sharers};
}

int64_t least_free_bytes(const Group& world, const SeatedRank& seated) {
  const int64_t own = seated.device->free_bytes() / seated.placement.seats[world.rank()].sharers;
  return static_cast<int64_t>(world.min(static_cast<double>(own)));
}

}  // namespace

Measurement::Measurement(const Job& job, RunOptions options, Inventory inventory)
    : job_(job),
      options_(std::move(options)),
      seated_(seat_ranks(job, inventory)),
      teams_(job.world, seated_.node_of_rank, *seated_.device, mig_ranks(seated_.placement),
             peer_setting(seated_.placement)),
      bench_{options_,
             {seated_.placement.on_gpus, job.world.size()},
             job.world,
             job.watchdog,
             *seated_.device,
             teams_,
             least_free_bytes(job.world, seated_),
             !seated_.placement.shared || job.flags.has("dry-timing"),
             seated_.placement.shared} {}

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
                   .notices = seated_.notices},
          .ranks = seated_.ranks};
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
    job_.watchdog.set_witness(recorder_);
    return recorder_->folder().string();
  });
  const std::string started = world.broadcast(recorder_ ? so_far().info.started : "");
  if (!recorder_ && !folder.empty()) job_.watchdog.set_witness(deputy_witness(folder, started));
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

}  // namespace rankbench
