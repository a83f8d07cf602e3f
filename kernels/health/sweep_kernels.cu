// A thread takes kPairsEach pairs of words, a block's width apart, so that a warp's accesses are contiguous. Device
// memory limits all three kernels, the digest's two hashes a word coming close behind.
#include <cuda_runtime.h>

#include "kernels/cuda/gpu.hpp"
#include "kernels/health/on_gpu.hpp"

namespace rankbench::health::on_gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kPairsEach = 16;

using Atomic = unsigned long long;  // what CUDA's atomics call 64 bits

template <class Visit>
__device__ __forceinline__ void for_own_pairs(int64_t count, Visit visit) {
  const int64_t first = int64_t{blockIdx.x} * kThreads * kPairsEach + threadIdx.x;
#pragma unroll 4
  for (int i = 0; i < kPairsEach; ++i) {
    const int64_t pair = first + i * kThreads;
    if (pair < count) visit(pair);
  }
}

__global__ void write_kernel(ulonglong2* pairs, int64_t count, Pattern pattern) {
  for_own_pairs(count, [&](int64_t pair) { pairs[pair] = {pattern.word(2 * pair), pattern.word(2 * pair + 1)}; });
}

__global__ void compare_kernel(ulonglong2* pairs, int64_t count, Pattern pattern, Mismatches* found) {
  Mismatches own;
  for_own_pairs(count, [&](int64_t pair) {
    const ulonglong2 words = pairs[pair];
    own.compare(pattern, 2 * pair, words.x);
    own.compare(pattern, 2 * pair + 1, words.y);
  });
  if (own.words == 0) return;
  atomicAdd(reinterpret_cast<Atomic*>(&found->words), own.words);
  atomicMin(reinterpret_cast<Atomic*>(&found->first_offset), own.first_offset);
  atomicOr(reinterpret_cast<Atomic*>(&found->bits), own.bits);
}

__global__ void digest_kernel(ulonglong2* pairs, int64_t count, uint64_t* sum) {
  Atomic own = 0;
  for_own_pairs(count, [&](int64_t pair) {
    const ulonglong2 words = pairs[pair];
    own += digest_term(2 * pair, words.x) + digest_term(2 * pair + 1, words.y);
  });
  for (int distance = warpSize / 2; distance > 0; distance /= 2) own += __shfl_xor_sync(~0U, own, distance);
  if (threadIdx.x % warpSize == 0) atomicAdd(reinterpret_cast<Atomic*>(sum), own);
}

template <class... Args>
void sweep(void (*kernel)(ulonglong2*, int64_t, Args...), void* stream, MemoryRange range, Args... args) {
  const int64_t count = range.bytes / int64_t{sizeof(ulonglong2)};
  const auto blocks = static_cast<unsigned>(ceil_div<int64_t>(count, kThreads * kPairsEach));
  const cudaLaunchConfig_t config{blocks, kThreads, 0, static_cast<cudaStream_t>(stream)};
  cuda::check(cudaLaunchKernelEx(&config, kernel, static_cast<ulonglong2*>(range.start), count, args...),
              "launching a kernel");
}

}  // namespace

void write_pattern(void* stream, MemoryRange range, Pattern pattern) { sweep(write_kernel, stream, range, pattern); }

void compare_pattern(void* stream, MemoryRange range, Pattern pattern, Mismatches* found) {
  sweep(compare_kernel, stream, range, pattern, found);
}

void add_digest(void* stream, MemoryRange range, uint64_t* sum) { sweep(digest_kernel, stream, range, sum); }

}  // namespace rankbench::health::on_gpu
