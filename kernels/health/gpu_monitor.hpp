// What NVML tells of one GPU. Nothing here changes a setting, and what a GPU or driver does not tell is left out.
#pragma once

#include <memory>
#include <optional>

#include "results/schema/rank_info.hpp"

namespace rankbench::health {

/// Why the clocks are lowered.
struct Throttling {
  bool thermal = false;
  bool hardware = false;
  bool power_cap = false;
};

struct Reading {
  std::optional<double> celsius;
  std::optional<double> watts;
  std::optional<double> sm_clock_hz;
  std::optional<double> memory_clock_hz;
  std::optional<Throttling> throttling;
};

/// Since the driver was loaded.
struct ErrorCounts {
  std::optional<double> ecc_uncorrected;
  std::optional<double> ecc_corrected;
  std::optional<double> pcie_replays;
};

struct PcieLink {
  std::optional<unsigned> generation;
  std::optional<unsigned> width;

  bool operator==(const PcieLink&) const = default;
};

class GpuMonitor {
 public:
  virtual ~GpuMonitor() = default;

  /// Those that do not change with the load.
  [[nodiscard]] virtual Labels settings() const = 0;
  [[nodiscard]] virtual std::map<std::string, double> row_remaps() const = 0;
  [[nodiscard]] virtual ErrorCounts errors() const = 0;
  [[nodiscard]] virtual std::optional<unsigned> compute_processes() const = 0;
  [[nodiscard]] virtual PcieLink present_link() const = 0;

  /// What both the GPU and its slot are capable of.
  [[nodiscard]] virtual PcieLink best_link() const = 0;

  /// Any thread may ask.
  [[nodiscard]] virtual Reading read() const = 0;
};

struct Monitoring {
  std::unique_ptr<GpuMonitor> monitor;
  std::string why_none;
};

Monitoring monitor_gpu(const std::string& uuid);

}  // namespace rankbench::health
