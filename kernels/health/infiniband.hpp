#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace rankbench::health {

struct Port {
  std::string name;       // "mlx5_0:1"
  std::string condition;  // "active at 400 Gb/sec (4X NDR)", "down"
};

/// The host's InfiniBand and RoCE ports, in order of name.
std::vector<Port> read_ports(const std::filesystem::path& sysfs);

/// The adapters that share the most of their PCIe path with the GPU of this bus id, between commas. NCCL gives the GPU
/// one of them, or a neighbour's if they are down. Empty if none shares even its PCIe root.
std::string adapters_near(const std::string& bus_id, const std::filesystem::path& sysfs);

/// "8 active at 400 Gb/sec (4X NDR), 1 down", or "none". Without names, which healthy hosts may give in another order.
std::string count_by_condition(const std::vector<Port>& ports);

}  // namespace rankbench::health
