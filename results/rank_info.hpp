// What a run records about each rank.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace rankbench {

using Labels = std::map<std::string, std::string>;

struct DeviceInfo {
  std::string kind;  // "cuda" or "cpu"
  std::string name;
  std::string uuid;    // GPUs only
  int index = 0;       // among the GPUs that the rank sees
  int processors = 0;  // multiprocessors, or CPU threads
  int64_t memory_bytes = 0;
  int64_t cache_bytes = 0;    // of the last level
  double peak_bandwidth = 0;  // bytes a second by the memory's specification; 0 if unknown
  Labels details;             // instruction set, driver and library versions

  [[nodiscard]] bool is_gpu() const { return kind == "cuda"; }
};

struct RankInfo {
  int rank = 0;
  std::string host;
  int local_rank = 0;
  DeviceInfo device;
  Labels libraries;
  Labels environment;
};

}  // namespace rankbench
