// NVML comes with the driver, so it is loaded at run time, and any one of its functions may be missing.
#include <dlfcn.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nvml.h>

#include <array>

#include "kernels/health/gpu_monitor.hpp"

// The successors of two calls below are missing from drivers and toolkits that are still in use.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define NVML(function) (Function<decltype(function)>{#function})

namespace rankbench::health {
namespace {

constexpr const char* kLibrary = "libnvidia-ml.so.1";

void* library() {
  static void* const loaded = dlopen(kLibrary, RTLD_NOW);
  return loaded;
}

template <class Signature>
struct Function {
  const char* name;

  template <class... Args>
  nvmlReturn_t operator()(Args... args) const {
    auto* const function = reinterpret_cast<Signature*>(dlsym(library(), name));
    return function != nullptr ? function(args...) : NVML_ERROR_FUNCTION_NOT_FOUND;
  }
};

std::string explain(const char* action, nvmlReturn_t status) {
  auto* const text_of = reinterpret_cast<decltype(&nvmlErrorString)>(dlsym(library(), "nvmlErrorString"));
  return fmt::format("NVML, {}: {}", action, text_of != nullptr ? text_of(status) : std::to_string(status));
}

std::optional<double> times(std::optional<unsigned> value, double factor) {
  return value ? std::optional(*value * factor) : std::nullopt;
}

class NvmlMonitor final : public GpuMonitor {
 public:
  explicit NvmlMonitor(nvmlDevice_t gpu) : gpu_(gpu) {}

  [[nodiscard]] Labels settings() const override {
    Labels labels;
    std::array<char, NVML_DEVICE_VBIOS_VERSION_BUFFER_SIZE> vbios{};
    if (NVML(nvmlDeviceGetVbiosVersion)(gpu_, vbios.data(), vbios.size()) == NVML_SUCCESS)
      labels["vbios"] = vbios.data();
    if (const auto milliwatts = ask(NVML(nvmlDeviceGetEnforcedPowerLimit)))
      labels["power_limit"] = fmt::format("{:g} W", *milliwatts / 1e3);
    for (const auto& [name, clock] : {std::pair{"max_sm_clock", NVML_CLOCK_SM}, {"max_memory_clock", NVML_CLOCK_MEM}}) {
      if (const auto most = ask(NVML(nvmlDeviceGetMaxClockInfo), clock)) labels[name] = fmt::format("{} MHz", *most);
    }
    nvmlEnableState_t ecc{};
    nvmlEnableState_t after_reboot{};
    if (NVML(nvmlDeviceGetEccMode)(gpu_, &ecc, &after_reboot) == NVML_SUCCESS)
      labels["ecc"] = ecc == NVML_FEATURE_ENABLED ? "on" : "off";
    int links_up = 0;
    int links_down = 0;
    for (unsigned link = 0; link < NVML_NVLINK_MAX_LINKS; ++link) {
      if (const auto state = ask<nvmlEnableState_t>(NVML(nvmlDeviceGetNvLinkState), link))
        ++(*state == NVML_FEATURE_ENABLED ? links_up : links_down);
    }
    if (links_up + links_down > 0) labels["nvlinks_up"] = std::to_string(links_up);
    if (links_up + links_down > 0) labels["nvlinks_down"] = std::to_string(links_down);
    if (const std::string domain = nvlink_domain(); !domain.empty()) labels[kNvlinkDomain] = domain;
    return labels;
  }

  [[nodiscard]] std::map<std::string, double> row_remaps() const override {
    unsigned corrected = 0;
    unsigned uncorrected = 0;
    unsigned pending = 0;
    unsigned failed = 0;
    if (NVML(nvmlDeviceGetRemappedRows)(gpu_, &corrected, &uncorrected, &pending, &failed) != NVML_SUCCESS) return {};
    return {{"remapped_rows", corrected + uncorrected}, {"remap_pending", pending}, {"remap_failed", failed}};
  }

  [[nodiscard]] ErrorCounts errors() const override {
    const auto ecc = [this](nvmlMemoryErrorType_t type) {
      return ask<unsigned long long>(NVML(nvmlDeviceGetTotalEccErrors), type, NVML_VOLATILE_ECC);
    };
    return {ecc(NVML_MEMORY_ERROR_TYPE_UNCORRECTED), ecc(NVML_MEMORY_ERROR_TYPE_CORRECTED),
            ask(NVML(nvmlDeviceGetPcieReplayCounter))};
  }

  [[nodiscard]] std::optional<unsigned> compute_processes() const override {
    unsigned count = 0;  // given no room for a list, it answers with the room that it needs
    const nvmlReturn_t status = NVML(nvmlDeviceGetComputeRunningProcesses_v3)(gpu_, &count, nullptr);
    return status == NVML_SUCCESS || status == NVML_ERROR_INSUFFICIENT_SIZE ? std::optional(count) : std::nullopt;
  }

  [[nodiscard]] PcieLink present_link() const override {
    return {ask(NVML(nvmlDeviceGetCurrPcieLinkGeneration)), ask(NVML(nvmlDeviceGetCurrPcieLinkWidth))};
  }

  [[nodiscard]] PcieLink best_link() const override {
    return {ask(NVML(nvmlDeviceGetMaxPcieLinkGeneration)), ask(NVML(nvmlDeviceGetMaxPcieLinkWidth))};
  }

  [[nodiscard]] Reading read() const override {
    return {ask(NVML(nvmlDeviceGetTemperature), NVML_TEMPERATURE_GPU), times(ask(NVML(nvmlDeviceGetPowerUsage)), 1e-3),
            times(ask(NVML(nvmlDeviceGetClockInfo), NVML_CLOCK_SM), 1e6),
            times(ask(NVML(nvmlDeviceGetClockInfo), NVML_CLOCK_MEM), 1e6), throttling()};
  }

 private:
  /// For the functions that answer in their last argument.
  template <class Value = unsigned, class Signature, class... Args>
  [[nodiscard]] std::optional<Value> ask(Function<Signature> function, Args... args) const {
    Value value{};
    return function(gpu_, args..., &value) == NVML_SUCCESS ? std::optional(value) : std::nullopt;
  }

  /// NCCL uses NVLink between GPUs that agree in cluster and clique. An ordinary node's cluster is all zeros.
  [[nodiscard]] std::string nvlink_domain() const {
#ifdef nvmlGpuFabricInfo_v2
    nvmlGpuFabricInfoV_t fabric{.version = nvmlGpuFabricInfo_v2};  // Drivers know this version from 550.
    if (NVML(nvmlDeviceGetGpuFabricInfoV)(gpu_, &fabric) != NVML_SUCCESS) return "";
    if (fabric.state != NVML_GPU_FABRIC_STATE_COMPLETED || fabric.status != NVML_SUCCESS) return "";
    const std::string cluster = fmt::format("{:02x}", fmt::join(fabric.clusterUuid, ""));
    if (cluster.find_first_not_of('0') != std::string::npos) return fmt::format("{}.{}", cluster, fabric.cliqueId);
#endif
    return "";
  }

  [[nodiscard]] std::optional<Throttling> throttling() const {
    constexpr auto kThermal = nvmlClocksThrottleReasonSwThermalSlowdown | nvmlClocksThrottleReasonHwThermalSlowdown;
    constexpr auto kHardware = nvmlClocksThrottleReasonHwSlowdown | nvmlClocksThrottleReasonHwPowerBrakeSlowdown;
    const auto reasons = ask<unsigned long long>(NVML(nvmlDeviceGetCurrentClocksThrottleReasons));
    if (!reasons) return std::nullopt;
    return Throttling{(*reasons & kThermal) != 0, (*reasons & kHardware) != 0,
                      (*reasons & nvmlClocksThrottleReasonSwPowerCap) != 0};
  }

  nvmlDevice_t gpu_;
};

}  // namespace

Monitoring monitor_gpu(const std::string& uuid) {
  if (library() == nullptr) return {.why_none = fmt::format("{} cannot be loaded", kLibrary)};
  static const nvmlReturn_t started = NVML(nvmlInit_v2)();  // for good, as NCCL does
  if (started != NVML_SUCCESS) return {.why_none = explain("starting", started)};
  nvmlDevice_t gpu{};
  const nvmlReturn_t found = NVML(nvmlDeviceGetHandleByUUID)(uuid.c_str(), &gpu);
  if (found != NVML_SUCCESS) return {.why_none = explain("finding the GPU", found)};
  return {std::make_unique<NvmlMonitor>(gpu)};
}

}  // namespace rankbench::health
