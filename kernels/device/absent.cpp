// Stands for the CUDA back end in a build without a toolkit, where no Device is a GPU.
#include "core/errors.hpp"
#include "kernels/device/device.hpp"
#include "kernels/peer/peer_memory.hpp"

namespace rankbench {
namespace {

constexpr const char* kNoCuda = "this rankbench was built without the CUDA toolkit";

}  // namespace

GpuSurvey survey_gpus() { return {.why_none = kNoCuda}; }
std::unique_ptr<Device> open_gpu(int /*index*/, Kernels /*kernels*/) { throw Unsupported(kNoCuda); }

std::string obstacle_to_peer(const DeviceInfo& own, const std::string& peer_uuid) {
  return peer_uuid == own.uuid ? "" : kNoCuda;
}
void enable_peer_access(const DeviceInfo& /*peer*/) { throw Unsupported(kNoCuda); }
std::string export_memory(void* /*allocation*/) { throw Unsupported(kNoCuda); }
std::shared_ptr<void> open_exported_memory(const std::string& /*name*/) { throw Unsupported(kNoCuda); }

ProfileRange::ProfileRange(const std::string& /*name*/) {}
ProfileRange::~ProfileRange() = default;

}  // namespace rankbench
