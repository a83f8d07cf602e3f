// Finding and opening devices. No CUDA header is needed to call these.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kernels/device.hpp"

namespace rankbench {

struct GpuSurvey {
  std::vector<std::string> uuids;  // of the visible GPUs, by CUDA index
  std::vector<std::string> pci_addresses;
  std::string driver;  // its version
  std::string why_none;
};

GpuSurvey survey_gpus();
std::unique_ptr<Device> open_gpu(int index);

enum class CpuKernels { kFastest, kPortable };

/// The processors in this process's affinity mask.
std::vector<int> allowed_processors();
std::unique_ptr<Device> open_cpu(int threads, CpuKernels kernels = CpuKernels::kFastest);

}  // namespace rankbench
