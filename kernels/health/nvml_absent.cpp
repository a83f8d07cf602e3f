// Stands for NVML in a build without its header.
#include "kernels/health/gpu_monitor.hpp"

namespace rankbench::health {

Monitoring monitor_gpu(const std::string& /*uuid*/) { return {.why_none = "this rankbench was built without nvml.h"}; }

}  // namespace rankbench::health
