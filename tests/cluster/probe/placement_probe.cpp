// Places ranks under a real launcher whose GPUs are only numbers: each entry of CUDA_VISIBLE_DEVICES stands for that
// GPU of this host, and all four do if it is unset. Rank 0 prints each rank's, then the notices; or the refusal.
#include <fmt/format.h>

#include "core/text.hpp"
#include "ranks/mpi_runtime.hpp"
#include "ranks/placement.hpp"

namespace rankbench {
namespace {

RankView own_view() {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  RankView view{.why_no_gpu = "none is visible"};
  for (const std::string& entry : split(visible != nullptr ? visible : "0,1,2,3", ',')) {
    if (!entry.empty()) view.gpu_uuids.push_back(fmt::format("GPU-{}:{}", host_name(), entry));
  }
  return view;
}

void print_placement(const std::vector<RankView>& views) {
  const Placement placement = place_ranks(views, {.device = DeviceChoice::kCuda, .launcher = detect_launcher()});
  for (size_t rank = 0; rank < views.size(); ++rank)
    fmt::print("{} ", views[rank].gpu_uuids[placement.slots[rank].gpu_index].substr(4));
  fmt::print("\n{}\n", join(placement.notices, "\n"));
}

}  // namespace
}  // namespace rankbench

int main() {
  using namespace rankbench;
  try {
    const MpiRuntime mpi;
    const Group world = Group::world();
    const std::vector<RankView> views = exchange_views(world, own_view());
    if (world.rank() == 0) print_placement(views);
  } catch (const std::exception& error) {
    std::puts(error.what());
  }
}
