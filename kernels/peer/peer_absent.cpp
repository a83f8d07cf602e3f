// Stands for this folder's CUDA code in a build without it, where no device is a GPU.
#include "core/errors.hpp"
#include "kernels/peer/peer_memory.hpp"
#include "kernels/peer/tiling.hpp"

namespace rankbench {
namespace {

constexpr const char* kNoCuda = "this rankbench was built without CUDA";

}  // namespace

std::string obstacle_to_peer(const DeviceInfo& own, const std::string& peer_uuid) {
  return peer_uuid == own.uuid ? "" : kNoCuda;
}

std::string export_memory(void* /*allocation*/) { throw Unsupported(kNoCuda); }
std::shared_ptr<void> open_exported_memory(const std::string& /*name*/) { throw Unsupported(kNoCuda); }
void fill_on_gpu(const Tiling& /*tiling*/, void* /*stream*/) { throw Unsupported(kNoCuda); }
void compare_on_gpu(const Tiling& /*tiling*/, Tally* /*tally*/, void* /*stream*/) { throw Unsupported(kNoCuda); }

}  // namespace rankbench
