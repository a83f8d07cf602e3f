// A row of blocks takes a stretch at a time, and a thread every so many of its elements. Memory limits both kernels,
// but for one-byte elements, where the arithmetic of their places does.
#include <algorithm>

#include "kernels/cuda/gpu.hpp"
#include "kernels/peer/tiling.hpp"

namespace rankbench {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kMostBlocks = 4096;

/// Fills if there is no tally.
template <class T>
__global__ void tiling_kernel(Tiling tiling, Tally* tally) {
  Tally own;
  for (int64_t stretch = blockIdx.y; stretch < tiling.stretches; stretch += gridDim.y) {
    auto* data = reinterpret_cast<T*>(tiling.data(stretch));
    const auto* row = reinterpret_cast<const T*>(tiling.row(stretch));
    const int phase = tiling.phase(stretch);
    for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < tiling.count; i += gridDim.x * kThreads) {
      const T expected = row[(phase + i) % kPatternPeriod];
      if (tally == nullptr) {
        data[i] = expected;
      } else if (data[i] != expected && own.wrong++ == 0) {
        own.first = stretch * tiling.count + i;
      }
    }
  }
  if (own.wrong == 0) return;
  atomicAdd(&tally->wrong, own.wrong);
  atomicMin(&tally->first, own.first);
}

void launch(const Tiling& tiling, Tally* tally, void* stream) {
  const int64_t across = std::clamp<int64_t>(ceil_div<int64_t>(tiling.count, kThreads), 1, kMostBlocks);
  const dim3 grid(across, std::clamp<int64_t>(tiling.stretches, 1, kMostBlocks / across));
  auto* kernel = tiling_kernel<uint8_t>;
  if (tiling.element_bytes == 2) kernel = tiling_kernel<uint16_t>;
  if (tiling.element_bytes == 4) kernel = tiling_kernel<uint32_t>;
  if (tiling.element_bytes == 8) kernel = tiling_kernel<uint64_t>;
  kernel<<<grid, kThreads, 0, static_cast<cudaStream_t>(stream)>>>(tiling, tally);
  cuda::check(cudaGetLastError(), "launching the pattern's kernel");
}

}  // namespace

void fill_on_gpu(const Tiling& tiling, void* stream) { launch(tiling, nullptr, stream); }

void compare_on_gpu(const Tiling& tiling, Tally* tally, void* stream) { launch(tiling, tally, stream); }

}  // namespace rankbench
