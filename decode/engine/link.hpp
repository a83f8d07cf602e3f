// All-reduce times for GPUs that are not there.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/collective.hpp"
#include "results/schema/run.hpp"

namespace rankbench {

/// Tables of times, or else a latency and a bandwidth, which hold for any provider.
struct LinkProfile {
  using Times = std::map<int64_t, double>;  // seconds, by bytes

  struct Table {
    std::string source;
    std::map<int, Times> times;  // by GPUs
  };

  std::string name;
  Table library;
  Table peer;                     // of an all-reduce through peer memory, alone
  int peer_calls_a_graph = 5;     // as aiconfigurator times the engines'
  std::vector<std::string> gpus;  // the whole names of those that have this link
  double latency = 0;
  double bus_bandwidth = 0;
  bool of_cpus = false;

  [[nodiscard]] bool is_pair() const { return bus_bandwidth > 0; }

  /// By one of the two tables: interpolated within it, and empty where it says too little.
  [[nodiscard]] std::optional<double> seconds_of(const Table& table, const Traffic& traffic, int degree) const;
};

const std::vector<LinkProfile>& link_profiles();

/// A profile's name, a saved run, or "LATENCY,BANDWIDTH". Throws UsageError.
LinkProfile find_link(const std::string& text);

std::string serialize(const LinkProfile& link);
LinkProfile deserialize_link(const std::string& bytes);

/// From groups within one node, if the run has any of that size. Throws UsageError.
LinkProfile link_of_run(const Run& run);

/// Empty if we do not know how GPUs of this name are connected.
std::optional<LinkProfile> link_of_gpu(std::string_view gpu_name);

}  // namespace rankbench
