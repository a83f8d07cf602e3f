// All-reduce times for GPUs that are not there.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "results/run.hpp"

namespace rankbench {

/// How many collectives there are of each size in bytes. An all-gather is priced as an all-reduce of its result's size.
using Traffic = std::map<int64_t, int>;

/// A table of times, or else a latency and a bandwidth.
struct LinkProfile {
  using Times = std::map<int64_t, double>;  // seconds, by bytes

  std::string name;
  std::string source;
  std::map<int, Times> times;  // by GPUs
  double latency = 0;
  double bus_bandwidth = 0;
  bool of_cpus = false;

  /// Interpolated within a table, and empty where it says too little.
  [[nodiscard]] std::optional<double> all_reduce_seconds(int gpus, int64_t bytes) const;
  [[nodiscard]] std::optional<double> seconds_of(const Traffic& traffic, int gpus) const;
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
