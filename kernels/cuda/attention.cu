// Decode attention, split over the sequence because one token has too few heads to fill a GPU.
//   attend  a block for each KV head and split, a warp for each query head that shares it. The block brings 32
//           positions at a time into shared memory; a lane scores one position, then sums a few value columns.
//   merge   a block a query head, a thread a column: joins the splits' softmax states and the sink.
// At short contexts both are limited by the latency of dependent loads, not by bandwidth.
#include <algorithm>

#include "core/errors.hpp"
#include "kernels/cuda/kernel_launch.cuh"
#include "kernels/cuda/prepare.hpp"

namespace rankbench::cuda {
namespace {

constexpr int kTilePositions = kWarpLanes;
constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpLanes;
constexpr int kMostSplits = 64;
constexpr float kNoScore = -1e30F;  // finite, so that an empty split gives exp(0) * 0 and not NaN

/// Each split's unnormalised result, [head][split].
struct Splits {
  int count;
  float2* softmax;  // the largest score, and the sum of exp(score - largest)
  float* sums;      // head_dim each
};

template <int Dim>
struct Tile {
  static constexpr int kRowQuads = Dim / 8;

  uint4 keys[kTilePositions][kRowQuads + 1];  // padded: lanes read different rows
  uint4 values[kTilePositions][kRowQuads];

  __device__ void load(const Bf16Bits* first_key, const Bf16Bits* first_value, int positions) {
#pragma unroll
    for (int quad = threadIdx.x; quad < kTilePositions * kRowQuads; quad += kThreads) {
      const int row = quad / kRowQuads;
      const uint4 key = row < positions ? reinterpret_cast<const uint4*>(first_key)[quad] : uint4{};
      const uint4 value = row < positions ? reinterpret_cast<const uint4*>(first_value)[quad] : uint4{};
      keys[row][quad % kRowQuads] = key;
      values[row][quad % kRowQuads] = value;
    }
  }

  __device__ float score(const float* query, int position) const {
    float sums[2] = {};
#pragma unroll
    for (int quad = 0; quad < kRowQuads; ++quad) {
      const uint4 loaded = keys[position][quad];
      const uint32_t words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (int i = 0; i < 8; ++i) sums[i % 2] = fmaf(Bf16::lane_weight(words, i), query[quad * 8 + i], sums[i % 2]);
    }
    return sums[0] + sums[1];
  }
};

__device__ float warp_max(float value) {
#pragma unroll
  for (int distance = kWarpLanes / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

/// One warp's running softmax over the positions it has seen. A lane holds column pairs lane, lane + 32, ...
template <int Dim>
struct RunningSoftmax {
  static constexpr int kPairs = Dim / 2 / kWarpLanes;

  float largest = kNoScore;
  float total = 0;
  float2 sums[kPairs] = {};

  __device__ void add(const Tile<Dim>& tile, const float* query, int positions, int lane) {
    const float score = lane < positions ? tile.score(query, lane) : kNoScore;
    const float new_largest = fmaxf(largest, warp_max(score));
    const float weight = expf(score - new_largest);
    const float decay = expf(largest - new_largest);
    largest = new_largest;
    total = fmaf(total, decay, warp_sum(weight));
#pragma unroll
    for (float2& sum : sums) sum = {sum.x * decay, sum.y * decay};
#pragma unroll
    for (int position = 0; position < kTilePositions; ++position) {
      const float share = __shfl_sync(kAllLanes, weight, position);
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) {
        const uint32_t word = reinterpret_cast<const uint32_t*>(tile.values[position])[pair * kWarpLanes + lane];
        sums[pair].x = fmaf(share, Bf16::lane_weight(&word, 0), sums[pair].x);
        sums[pair].y = fmaf(share, Bf16::lane_weight(&word, 1), sums[pair].y);
      }
    }
  }
};

template <int Dim>
__global__ void __launch_bounds__(kThreads) attend_kernel(Attention op, Splits splits) {
  __shared__ Tile<Dim> tile;
  __shared__ __align__(16) float queries[kWarps][Dim];
  begin_kernel();
  const int lane = threadIdx.x % kWarpLanes;
  const int warp = threadIdx.x / kWarpLanes;
  const int split = blockIdx.x;
  const int kv_head = blockIdx.y;
  const int group = op.heads / op.kv_heads;
  const int head_in_group = blockIdx.z * kWarps + warp;
  const bool has_head = head_in_group < group;
  const int head = kv_head * group + head_in_group;
  const int position = op.state->position;
  const int first = op.first_visible(position);
  Bf16Bits* keys = op.keys + int64_t{kv_head} * op.capacity * Dim;
  Bf16Bits* values = op.values + int64_t{kv_head} * op.capacity * Dim;

  const int first_start = first + split * kTilePositions;
  if (first_start + threadIdx.x / (Dim / 64) < min(position, first_start + kTilePositions)) {
    prefetch_to_l2(keys + int64_t{first_start} * Dim + threadIdx.x * 64);
    prefetch_to_l2(values + int64_t{first_start} * Dim + threadIdx.x * 64);
  }
  // Only the split that reads the new position writes it. Blocks that differ in z write the same values.
  if ((position - first) / kTilePositions % splits.count == split && threadIdx.x < Dim) {
    const float* key = op.qkv + (op.heads + kv_head) * Dim;
    keys[int64_t{position} * Dim + threadIdx.x] = float_to_bf16(op.rotated(key, threadIdx.x, position));
    values[int64_t{position} * Dim + threadIdx.x] = float_to_bf16(key[op.kv_heads * Dim + threadIdx.x]);
  }
  if (has_head) {
#pragma unroll
    for (int i = lane; i < Dim; i += kWarpLanes) {
      queries[warp][i] = op.rotated(op.qkv + head * Dim, i, position) * rsqrtf(Dim);
    }
  }

  RunningSoftmax<Dim> softmax;
  for (int start = first_start; start <= position; start += splits.count * kTilePositions) {
    const int positions = min(kTilePositions, position + 1 - start);
    __syncthreads();
    tile.load(keys + int64_t{start} * Dim, values + int64_t{start} * Dim, positions);
    __syncthreads();
    if (has_head) softmax.add(tile, queries[warp], positions, lane);
  }

  if (!has_head) return;
  const int slot = head * splits.count + split;
  if (lane == 0) splits.softmax[slot] = {softmax.largest, softmax.total};
#pragma unroll
  for (int pair = 0; pair < softmax.kPairs; ++pair) {
    reinterpret_cast<float2*>(splits.sums + slot * Dim)[pair * kWarpLanes + lane] = softmax.sums[pair];
  }
}

__global__ void merge_kernel(Attention op, Splits splits) {
  constexpr int kBatch = 16;  // splits whose loads are in flight together
  const int head = blockIdx.x;
  float largest = op.sinks != nullptr ? bf16_to_float(op.sinks[head]) : kNoScore;
  float total = op.sinks != nullptr ? 1 : 0;
  float sum = 0;
  begin_kernel();
  for (int first = 0; first < splits.count; first += kBatch) {
    float2 softmax[kBatch];
    float sums[kBatch];
    float new_largest = largest;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const bool present = first + i < splits.count;
      const int slot = head * splits.count + first + i;
      softmax[i] = present ? splits.softmax[slot] : float2{kNoScore, 0};
      sums[i] = present ? splits.sums[slot * op.head_dim + threadIdx.x] : 0;
      new_largest = fmaxf(new_largest, softmax[i].x);
    }
    const float decay = expf(largest - new_largest);
    largest = new_largest;
    total *= decay;
    sum *= decay;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float share = expf(softmax[i].x - largest);
      total = fmaf(share, softmax[i].y, total);
      sum = fmaf(share, sums[i], sum);
    }
  }
  op.out[head * op.head_dim + threadIdx.x] = sum / total;
}

}  // namespace

Launch prepare(Gpu& gpu, const Attention& op) {
  if (op.head_dim != 64 && op.head_dim != 128) {
    throw Unsupported("GPU attention takes heads of size 64 or 128, not " + std::to_string(op.head_dim));
  }
  const int visible = op.window > 0 ? std::min(op.window, op.capacity) : op.capacity;
  const int count = std::min(ceil_div(visible, kTilePositions), kMostSplits);
  const int64_t slots = int64_t{op.heads} * count;
  const std::shared_ptr<void> scratch = allocate_device(slots * (sizeof(float2) + op.head_dim * sizeof(float)));
  auto* softmax = static_cast<float2*>(scratch.get());
  const Splits splits{count, softmax, reinterpret_cast<float*>(softmax + slots)};

  const dim3 blocks(count, op.kv_heads, ceil_div(op.heads / op.kv_heads, kWarps));
  const Launch attend =
      kernel_launch(gpu, op.head_dim == 64 ? attend_kernel<64> : attend_kernel<128>, {blocks, kThreads}, op, splits);
  const Launch merge = kernel_launch(gpu, merge_kernel, {dim3(op.heads), dim3(op.head_dim)}, op, splits);
  return [attend, merge, scratch] {
    attend();
    merge();
  };
}

}  // namespace rankbench::cuda
