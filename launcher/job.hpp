// What the commands that run on every rank share: MPI, a deadline, and a device for each rank.
#pragma once

#include "kernels/device.hpp"
#include "launcher/command.hpp"
#include "ranks/group.hpp"
#include "ranks/placement.hpp"
#include "ranks/watchdog.hpp"

namespace rankbench {

struct Job {
  const Flags& flags;
  const std::vector<std::string>& command_line;
  const Group& world;
  Watchdog& watchdog;
};

/// --device, --share-gpu and --timeout.
std::vector<FlagSpec> job_flags();

/// Runs `body` on every rank. Rank 0 alone prints an AgreedFailure and returns an exit code other than 0, since a
/// launcher kills the other ranks as soon as one fails.
int run_job(const Command& command, const std::vector<std::string>& arguments,
            const std::function<int(const Job&)>& body);

struct SeatedRank {
  Placement placement;
  std::vector<int> node_of_rank;
  std::unique_ptr<Device> device;
  std::vector<RankInfo> ranks;  // on rank 0
};

/// Gives every rank its device, and announces any fallback.
SeatedRank seat_ranks(const Job& job);

}  // namespace rankbench
