#include "results/nccl_tests/gpu_list.hpp"

#include <algorithm>
#include <set>
#include <tuple>

#include "core/text.hpp"

namespace rankbench::nccl_tests {
namespace {

/// On one host: the bus id, else the device index, and which of the ranks of one sweep it is that have both alike.
using Slot = std::tuple<std::string, int, int>;
using HostGpus = std::map<Slot, RankInfo>;
using Fleet = std::map<std::string, HostGpus>;  // of one model, by host

/// In today's spelling. Empty for bus 0, which is all that older logs show of the GPUs in many virtual machines.
std::string useful_bus_id(const std::string& printed) {
  std::string id = lower_case(printed);
  if (id.starts_with("0x")) id = "0000:" + id.substr(2) + ":00";
  return id == "0000:00:00" ? "" : id;
}

/// Finds a GPU that one log gives by bus id and another only by index, as JSON does all but a process's first.
class BusIds {
 public:
  explicit BusIds(const std::vector<Sweep>& sweeps) {
    for (const Sweep& sweep : sweeps) {
      for (const RankLine& rank : sweep.ranks) {
        if (std::string id = useful_bus_id(rank.bus_id); !id.empty()) seen_[key_of(rank)].insert(std::move(id));
      }
    }
  }

  [[nodiscard]] std::string of(const RankLine& rank) const {
    std::string id = useful_bus_id(rank.bus_id);
    const auto seen = id.empty() ? seen_.find(key_of(rank)) : seen_.end();
    return seen != seen_.end() && seen->second.size() == 1 ? *seen->second.begin() : id;
  }

 private:
  using Key = std::tuple<std::string_view, std::string_view, int>;
  static Key key_of(const RankLine& rank) { return {rank.host, rank.model, rank.device}; }

  std::map<Key, std::set<std::string>> seen_;
};

bool indices_differ(const HostGpus& gpus) {
  std::set<int> indices;
  return std::all_of(gpus.begin(), gpus.end(),
                     [&](const auto& gpu) { return indices.insert(gpu.second.device.index).second; });
}

/// The device index, unless a scheduler showed each job its GPU as device 0. Then it is the order of the bus ids:
/// of those of all hosts if one host has them all, since the logs may show only some GPUs of the others.
void set_places(Fleet& fleet) {
  std::map<Slot, int> layout;
  size_t most_on_a_host = 0;
  bool any_renumbered = false;
  for (const auto& [host, gpus] : fleet) {
    for (const auto& [slot, gpu] : gpus) layout.try_emplace(slot);
    most_on_a_host = std::max(most_on_a_host, gpus.size());
    any_renumbered = any_renumbered || !indices_differ(gpus);
  }
  for (int place = 0; auto& entry : layout) entry.second = place++;
  const bool one_layout = any_renumbered && layout.size() == most_on_a_host;
  for (auto& [host, gpus] : fleet) {
    const bool by_index = !one_layout && indices_differ(gpus);
    for (int place = 0; auto& [slot, gpu] : gpus) {
      gpu.local_rank = by_index ? gpu.device.index : (one_layout ? layout[slot] : place++);
    }
  }
}

}  // namespace

GpuList merge_gpus(const std::vector<Sweep>& sweeps) {
  const BusIds bus_ids(sweeps);
  std::map<std::string, Fleet> fleets;  // by model
  std::vector<RankInfo*> distinct;
  std::vector<std::vector<const RankInfo*>> members;
  for (const Sweep& sweep : sweeps) {
    std::map<std::tuple<std::string_view, std::string, int>, int> uses;
    members.emplace_back();
    for (const RankLine& rank : sweep.ranks) {
      const std::string id = bus_ids.of(rank);
      const int index = id.empty() ? rank.device : 0;
      const auto [entry, is_new] =
          fleets[rank.model][rank.host].try_emplace({id, index, uses[{rank.host, id, index}]++});
      RankInfo& gpu = entry->second;
      if (is_new) {
        gpu = {.host = rank.host, .device = {.kind = "cuda", .name = rank.model, .index = rank.device}};
        if (rank.is_cpu())
          gpu.device = {.kind = "cpu", .name = rank.model.substr(kCpuMark.size()), .index = rank.device};
        if (!id.empty()) gpu.device.details[kBusId] = id;
        distinct.push_back(&gpu);
      }
      if (gpu.libraries.empty()) gpu.libraries = sweep.libraries;
      if (gpu.environment.empty()) gpu.environment = sweep.environment;
      members.back().push_back(&gpu);
    }
  }
  for (auto& [model, fleet] : fleets) set_places(fleet);
  std::stable_sort(distinct.begin(), distinct.end(), [](const RankInfo* first, const RankInfo* second) {
    return std::tie(first->host, first->device.name, first->local_rank) <
           std::tie(second->host, second->device.name, second->local_rank);
  });
  GpuList list;
  for (RankInfo* gpu : distinct) {
    gpu->rank = static_cast<int>(list.ranks.size());
    list.ranks.push_back(*gpu);
  }
  for (const std::vector<const RankInfo*>& gpus : members) {
    std::vector<int>& ranks = list.of_each_sweep.emplace_back();
    for (const RankInfo* gpu : gpus) ranks.push_back(gpu->rank);
  }
  return list;
}

}  // namespace rankbench::nccl_tests
