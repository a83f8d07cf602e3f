// Giving every rank its device and its processors.
#pragma once

#include "kernels/device.hpp"
#include "launcher/job.hpp"
#include "ranks/placement.hpp"

namespace rankbench {

enum class Inventory { kSkip, kTake };

struct PlacedRank {
  Placement placement;
  std::vector<int> node_of_rank;
  std::unique_ptr<Device> device;
  std::vector<RankInfo> ranks;       // on rank 0
  std::vector<std::string> notices;  // on rank 0, which has printed them
};

PlacedRank set_up_ranks(const Job& job, Inventory inventory = Inventory::kSkip);

}  // namespace rankbench
