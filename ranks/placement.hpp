// Which device each rank takes, and which ranks work together. Pure functions of what the ranks see.
#pragma once

#include <string>
#include <vector>

#include "ranks/group.hpp"
#include "ranks/launch_environment.hpp"

namespace rankbench {

struct RankView {
  std::string host;
  int node = 0;  // the lowest rank that shares memory with this one
  int local_rank = 0;
  std::vector<std::string> gpu_uuids;
  std::string why_no_gpu;
  std::vector<int> processors;  // its affinity mask
};

/// Every rank's view, on every rank. `own` needs only its GPUs and processors.
std::vector<RankView> exchange_views(const Group& world, RankView own);

enum class DeviceChoice { kAuto, kCuda, kCpu };

struct PlacementRequest {
  DeviceChoice device = DeviceChoice::kAuto;
  bool share_gpu = false;
  Launcher launcher = Launcher::kMpirun;  // with `command`, for advice that can be pasted
  std::vector<std::string> command;
};

struct Slot {
  int gpu_index = 0;
  int threads = 1;  // of a CPU rank
  int sharers = 1;  // ranks that draw on the same memory, this one included
  bool is_mig_slice = false;
};

struct Placement {
  bool on_gpus = false;
  bool shared = false;  // some GPU has more than one rank, so no time means anything
  std::vector<Slot> slots;
  std::vector<std::string> notices;
};

/// Throws UsageError, with the fix, for a launch that cannot give right numbers.
Placement place_ranks(const std::vector<RankView>& views, const PlacementRequest& request);

/// Splits ranks into teams of `size`: within nodes as far as they go, then across. The last team may be short.
std::vector<std::vector<int>> form_teams(const std::vector<int>& node_of_rank, int size);

}  // namespace rankbench
