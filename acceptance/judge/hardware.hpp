// What a GPU's model, inventory and settings say that it can do. Rates are bytes a second.
#pragma once

#include <optional>

#include "acceptance/judge/criteria.hpp"
#include "core/collective.hpp"

namespace rankbench::acceptance {

/// The number in "700 W", "x16" or "18". Empty if the inventory lacks the key.
std::optional<double> number_in(const Labels& inventory, const std::string& key);

bool has_hbm(const DeviceInfo& device);

/// Whether it is a module on a board that joins its GPUs by NVLink, and no PCIe card.
bool is_sxm(const DeviceInfo& device);

/// The NVLinks that are up on a healthy one that has any; 0 for a model that is not known.
int nvlinks_of(const DeviceInfo& device);

/// The GPUs that the rank could have used, as far as its run says; 0 if it does not.
int count_visible_gpus(const RankInfo& rank);

/// A host's InfiniBand and RoCE ports.
struct Ports {
  std::map<double, int, std::greater<>> active;  // by rate
  int idle = 0;

  [[nodiscard]] int count_from(double rate) const;

  /// Whole ports for each GPU, or a fraction of one if there are fewer. Those left over are taken to be for storage.
  [[nodiscard]] double rate_for_each(int gpus) const;
};

/// Empty if the inventory lacks them, or the state or rate of one.
std::optional<Ports> ports_of(const RankInfo& rank);

/// Those of them that NCCL_IB_HCA leaves to NCCL.
std::optional<Ports> ports_in_use(const RankInfo& rank);

/// A GPU's line rate by the ports that were purchased, or else those in use, and its PCIe link. 0 if unknown.
double line_rate_of(const RankInfo& rank, int gpus_on_node, const Expectation& expected);

/// The most bus bandwidth of `ranks` GPUs like this one on `nodes` nodes. 0 where the line rate does not decide it, or
/// the message is too small for that many ranks to reach it.
double most_bus_bandwidth(const CollectiveCase& item, int ranks, int nodes, double line_rate, const RankInfo& rank);

/// Whether NCCL may reduce in the NVSwitch, by the rank's settings and the type and operation.
bool may_use_nvls(const RankInfo& rank, const CollectiveCase& item);

}  // namespace rankbench::acceptance
