#include "launcher/rank_setup.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "collectives/communicator.hpp"
#include "core/errors.hpp"
#include "core/text.hpp"
#include "kernels/backends.hpp"
#include "kernels/inventory.hpp"
#include "ranks/cpu_binding.hpp"
#include "ranks/host_list.hpp"
#include "ranks/mpi_runtime.hpp"
#include "ranks/warnings.hpp"
#include "results/schema/codec.hpp"

namespace rankbench {
namespace {

PlacementRequest request_of(const Job& job) {
  const std::string device = job.flags.choice("device", {"auto", "cuda", "cpu"});
  return {device == "auto" ? DeviceChoice::kAuto : (device == "cuda" ? DeviceChoice::kCuda : DeviceChoice::kCpu),
          job.flags.has("share-gpu"), detect_launcher(), job.command_line};
}

GpuSurvey survey_for(DeviceChoice choice) {
  try {
    return choice == DeviceChoice::kCpu ? GpuSurvey{} : survey_gpus();
  } catch (const DeviceError& error) {
    return {.why_none = error.what()};
  }
}

std::unique_ptr<Device> open_device(const Placement& placement, const GpuSurvey& survey, RankInfo& own) {
  const Slot& slot = placement.slots[own.rank];
  own.cpus = format_processors(allowed_processors());
  if (!placement.on_gpus) return open_cpu(slot.threads);
  // First, so that the driver's buffers and pinned memory come from the GPU's own NUMA node.
  const Binding binding = bind_near(survey.pci_addresses[slot.gpu_index], allowed_processors());
  own.cpus = format_processors(binding.mask);
  own.gpu_cpus = format_processors(binding.near_gpu);
  own.libraries = {{"driver", survey.driver}, {"nccl", nccl_version()}};
  return open_gpu(slot.gpu_index);
}

std::optional<std::string> notice_of_unread_gpus(const std::vector<RankInfo>& ranks) {
  std::vector<std::string> hosts;
  std::vector<int> unread;
  for (const RankInfo& rank : ranks) {
    hosts.push_back(rank.host);
    if (rank.inventory.contains(kNoNvmlLabel)) unread.push_back(rank.rank);
  }
  if (unread.empty()) return std::nullopt;
  return fmt::format("no GPU settings, error counts or telemetry from {}: {}", locate_ranks(unread, hosts),
                     ranks[unread.front()].inventory.at(kNoNvmlLabel));
}

}  // namespace

PlacedRank set_up_ranks(const Job& job, Inventory inventory) {
  const Group& world = job.world;
  PlacementRequest request;
  world.agree([&] { request = request_of(job); });
  job.watchdog.enter("finding devices");
  const GpuSurvey survey = survey_for(request.device);
  const std::vector<RankView> views = exchange_views(
      world, {.gpu_uuids = survey.uuids, .why_no_gpu = survey.why_none, .processors = allowed_processors()});
  PlacedRank placed;
  for (const RankView& view : views) placed.node_of_rank.push_back(view.node);
  world.agree([&] { placed.placement = place_ranks(views, request); });
  const bool single_node = std::count(placed.node_of_rank.begin(), placed.node_of_rank.end(), 0) == world.size();
  if (placed.placement.shared) allow_shared_gpu(world.rank(), single_node);

  RankInfo own{world.rank(), host_name(), views[world.rank()].local_rank};
  // A shared GPU is never accepted, and may well have an MPS server on it.
  if (inventory == Inventory::kTake && placed.placement.on_gpus && !placed.placement.shared) {
    job.watchdog.enter("looking for other processes on its GPU");
    count_other_processes(own, survey.uuids[placed.placement.slots[own.rank].gpu_index]);
    world.barrier();
  }
  job.watchdog.enter("opening its device");
  world.agree([&] {
    try {
      placed.device = open_device(placed.placement, survey, own);
      own.device = placed.device->info();
      if (own.device.is_gpu())
        own.device.details[kBusId] = split(survey.pci_addresses.at(own.device.index), '.').front();
      if (inventory == Inventory::kSkip) return;
      if (own.device.is_gpu()) own.device.details[kVisibleGpus] = std::to_string(survey.uuids.size());
      take_inventory(own);
      note_pcie_link(own, *placed.device);
    } catch (const std::exception& error) {
      throw DeviceError(fmt::format("rank {} on {} cannot use its device: {}", own.rank, own.host, error.what()));
    }
  });
  own.libraries["mpi"] = MpiRuntime::library_version();
  own.environment = recorded_environment();
  for (const std::string& json : world.gather(to_json(own))) placed.ranks.push_back(parse_rank(json));
  if (world.rank() != 0) return placed;

  placed.notices = placed.placement.notices;
  if (!job.notice.empty()) placed.notices.push_back(job.notice);
  for (const std::string& warning : warnings_of(placed.ranks)) placed.notices.push_back(warning);
  if (const auto notice = notice_of_unread_gpus(placed.ranks)) placed.notices.push_back(*notice);
  std::for_each(placed.notices.begin(), placed.notices.end(), tell);
  return placed;
}

}  // namespace rankbench
