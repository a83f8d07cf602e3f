#include "launcher/job.hpp"

#include <fmt/format.h>

#include "collectives/communicator.hpp"
#include "core/errors.hpp"
#include "core/text.hpp"
#include "kernels/backends.hpp"
#include "results/schema.hpp"

namespace rankbench {
namespace {

constexpr double kDefaultTimeout = 600;
constexpr double kLongestTimeout = 1e6;

double timeout_of(const Flags& flags) {
  const std::optional<std::string> text = flags.text("timeout");
  const double seconds = text ? parse_finite(*text).value_or(0) : kDefaultTimeout;
  if (seconds <= 0 || seconds > kLongestTimeout) {
    throw UsageError(
        fmt::format("--timeout takes seconds, above 0 and up to {:.0f}, not '{}'", kLongestTimeout, *text));
  }
  return seconds;
}

std::string this_rank(int rank) { return fmt::format("rank {} on {}", rank, host_name()); }

[[noreturn]] void give_up(int rank, double timeout, const std::string& phase) {
  // Ranks that wait for a stuck one expire with it. Rank 0 speaks for them, unless it cannot.
  if (rank != 0) std::this_thread::sleep_for(std::chrono::seconds(3));
  tell(
      fmt::format("{} is still in '{}' after {} s, stuck or waiting for a rank that is. The journal holds the finished "
                  "cases; raise --timeout if the machine is only slow",
                  this_rank(rank), phase, timeout));
  MpiRuntime::abort(exit_code_of(Outcome::kIncomplete));
}

RankView view_of_this_rank(const Group& world, DeviceChoice choice) {
  const Group node = world.split_by_node();
  RankView view{.host = host_name(),
                .node = static_cast<int>(node.min(world.rank())),
                .local_rank = node.rank(),
                .processors = allowed_processors()};
  if (choice == DeviceChoice::kCpu) return view;
  try {
    const GpuSurvey survey = survey_gpus();
    view.gpu_uuids = survey.uuids;
    view.why_no_gpu = survey.why_none;
  } catch (const DeviceError& error) {
    view.why_no_gpu = error.what();
  }
  return view;
}

PlacementRequest request_of(const Job& job) {
  const std::string device = job.flags.choice("device", {"auto", "cuda", "cpu"});
  return {device == "auto" ? DeviceChoice::kAuto : (device == "cuda" ? DeviceChoice::kCuda : DeviceChoice::kCpu),
          job.flags.has("share-gpu"), detect_launcher(), job.command_line};
}

}  // namespace

std::vector<FlagSpec> job_flags() {
  return {
      {"device", "auto|cuda|cpu", "auto (the default) falls back to CPUs if no rank has a GPU; cuda never does"},
      {"share-gpu", "", "let several ranks use one GPU: results are checked, but not timed"},
      {"timeout", "SECONDS", fmt::format("the deadline for each phase of each case (default {})", kDefaultTimeout)}};
}

int run_job(const Command& command, const std::vector<std::string>& arguments,
            const std::function<int(const Job&)>& body) {
  const MpiRuntime mpi;
  const Group world = Group::world();
  const int rank = world.rank();
  std::vector<std::string> command_line{program_invocation_name, command.name};
  command_line.insert(command_line.end(), arguments.begin(), arguments.end());
  try {
    std::optional<Flags> flags;
    double timeout = 0;
    world.agree([&] { timeout = timeout_of(flags.emplace(command.parse(arguments))); });
    Watchdog watchdog(timeout, "starting", [&](const std::string& phase) { give_up(rank, timeout, phase); });
    const int exit_code = body({*flags, command_line, world, watchdog});
    return rank == 0 ? exit_code : 0;
  } catch (const AgreedFailure& failure) {
    if (rank != 0) return 0;
    tell(failure.what());
    return failure.is_usage() ? kExitUsage : exit_code_of(Outcome::kIncomplete);
  } catch (const std::exception& error) {
    // The other ranks do not know, and would wait for this one.
    tell(fmt::format("{}: {}", this_rank(rank), error.what()));
    MpiRuntime::abort(exit_code_of(Outcome::kIncomplete));
  }
}

SeatedRank seat_ranks(const Job& job) {
  const Group& world = job.world;
  PlacementRequest request;
  world.agree([&] { request = request_of(job); });
  job.watchdog.enter("finding devices");
  SeatedRank seated;
  std::vector<RankView> views;
  for (const std::string& bytes : world.all_gather(serialize(view_of_this_rank(world, request.device)))) {
    seated.node_of_rank.push_back(views.emplace_back(deserialize_view(bytes)).node);
  }
  world.agree([&] { seated.placement = place_ranks(views, request); });
  const Placement& placement = seated.placement;
  if (world.rank() == 0) std::for_each(placement.notices.begin(), placement.notices.end(), tell);
  const bool single_node = std::count(seated.node_of_rank.begin(), seated.node_of_rank.end(), 0) == world.size();
  if (placement.shared) allow_shared_gpu(world.rank(), single_node);

  RankInfo own{world.rank(), host_name(), views[world.rank()].local_rank};
  world.agree([&] {
    const Seat& seat = placement.seats[world.rank()];
    try {
      seated.device = placement.on_gpus ? open_gpu(seat.gpu_index) : open_cpu(seat.threads);
      if (placement.on_gpus) own.libraries["nccl"] = nccl_version();
    } catch (const std::exception& error) {
      throw DeviceError(fmt::format("{} cannot use its device: {}", this_rank(world.rank()), error.what()));
    }
  });
  own.device = seated.device->info();
  own.libraries["mpi"] = MpiRuntime::library_version();
  own.environment = recorded_environment();
  for (const std::string& json : world.gather(to_json(own))) seated.ranks.push_back(parse_rank(json));
  return seated;
}

}  // namespace rankbench
