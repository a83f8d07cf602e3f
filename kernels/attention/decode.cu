// Decode attention on tensor cores, split over the sequence because one token has too few heads to fill a GPU. Short
// contexts are limited by the latency of dependent loads, long ones by device memory.
//
// A block takes one split of one KV head, for up to 8 query heads. Its warps take turns at tiles of 16 cached
// positions. Each has a ring of tiles in shared memory, which fills while earlier kernels still run, and keeps so many
// bytes in flight that a few blocks can use all the bandwidth. The new position and the sink join when the warps are
// merged. The last few splits merge them all, a few heads each: they are the last to be given an SM, so they can wait
// for the others, and the results are their own flags, which saves two trips to L2.
#include <algorithm>

#include "kernels/attention/attention.hpp"
#include "kernels/attention/splits.cuh"
#include "kernels/attention/warp.cuh"
#include "kernels/device/fetching_flag.cuh"
#include "kernels/device/placeholders.cuh"

namespace rankbench::cuda {
namespace {

using namespace decode_attention;

constexpr int kHeads = 8;
constexpr int kHeadThreads = kHeads * kHeadLanes;
constexpr int kMostSplits = 64;
// Of each warp, for a split to be worth its merge. One sequence leaves SMs idle, and so splits sooner.
constexpr int kLeastTurns = 4;
constexpr int kLeastTurnsAlone = 2;
constexpr int kMostNaps = 100;

template <int Dim, bool InFp8>
constexpr int kWarpsFor = Dim <= (InFp8 ? 128 : 64) ? 8 : 4;

struct Plan {
  Splits splits;
  int split_count;
  int blocks_a_sequence;  // of heads, each in that many splits
  int stages;             // of each warp's ring
  uint32_t* fetching;
  Placeholders placeholders;
};

template <int Dim, int Warps>
struct Shared {
  uint32_t queries[kHeads][Dim / 2 + 4];  // padded, for the banks
  float angles[Dim];
  Bf16Bits gains[2][Dim];
  alignas(16) float new_value[Dim];
  float new_scores[kHeads];
  float sinks[kHeads];
  float2 softmax[Warps][kHeads];
};

template <int Dim, bool InFp8>
class Block {
 public:
  static constexpr int kWarps = kWarpsFor<Dim, InFp8>;
  static constexpr int kThreads = kWarps * kWarpLanes;
  using Cached = Tile<Dim, InFp8>;
  using Softmax = RunningSoftmax<Dim, InFp8>;
  using Memory = Shared<Dim, kWarps>;

  __device__ Block(const Attention& op, const Plan& plan, Memory& shared)
      : op_(op), plan_(plan), shared_(shared), sequence_(blockIdx.y), split_(blockIdx.x % plan.split_count) {
    const int in_sequence = blockIdx.x / plan.split_count;
    block_of_heads_ = sequence_ * plan.blocks_a_sequence + in_sequence;
    const Cursor cursor = op.cursors[sequence_];
    position_ = cursor.position;
    const int group = op.heads / op.kv_heads;
    const int blocks_a_group = ceil_div(group, kHeads);
    kv_head_ = in_sequence / blocks_a_group;
    const int in_group = in_sequence % blocks_a_group * kHeads;
    first_head_ = kv_head_ * group + in_group;
    heads_ = min(kHeads, group - in_group);
    appends_ = split_ == 0 && in_group == 0;
    cache_ = op.cache_offset(cursor.sequence, kv_head_, 0);
  }

  __device__ void run(uint8_t* rings) const {
    const int lane = threadIdx.x % kWarpLanes;
    const int warp = threadIdx.x / kWarpLanes;
    const int stride = plan_.split_count * kWarps * kTilePositions;
    const int ring_bytes = plan_.stages * Cached::kBytes;
    const uint32_t ring = shared_address(rings + warp * ring_bytes);
    const uint8_t* keys = static_cast<const uint8_t*>(op_.keys.codes) + cache_ / Dim * Cached::kRowBytes;
    const uint8_t* values = static_cast<const uint8_t*>(op_.values.codes) + cache_ / Dim * Cached::kRowBytes;
    const int slots = op_.slots();
    int start = op_.first_visible(position_) + (split_ * kWarps + warp) * kTilePositions;
    int ahead = start;
    int slot_ahead = start % slots;
    const auto fetch_next = [&](uint32_t tile) {
      if (ahead < position_) Cached::fetch(tile, keys, values, slot_ahead, slots, position_ - ahead, lane);
      end_copy_group();
      ahead += stride;
      slot_ahead += slot_ahead + stride < slots ? stride : stride - slots;
    };
    load_constants();
    if (threadIdx.x == 0) {
      const volatile uint32_t* flag = fetching_flag(plan_.fetching);
      for (int naps = 0; naps < kMostNaps && *flag != 0; ++naps) __nanosleep(100);
    }
    __syncthreads();
#pragma unroll 1
    for (int stage = 0; stage < plan_.stages; ++stage) fetch_next(ring + stage * Cached::kBytes);
    wait_for_earlier_kernels();
    if (threadIdx.x < kHeadThreads) take_new_position();
    __syncthreads();

    Softmax softmax(shared_.queries[lane / 4], lane);
#pragma unroll 1
    for (int offset = 0; start < position_; start += stride) {
      if (ahead >= position_) let_next_kernel_start();
      await_tile(plan_.stages);
      softmax.weigh(ring + offset, position_ - start, score_scale(), lane);
      softmax.add_values(ring + offset, lane);
      __syncwarp();
      fetch_next(ring + offset);
      offset = offset + Cached::kBytes < ring_bytes ? offset + Cached::kBytes : 0;
    }
    let_next_kernel_start();
    share(softmax, reinterpret_cast<float*>(rings + warp * ring_bytes), warp, lane);
    __syncthreads();
    merge_warps(plan_.splits, reinterpret_cast<const float4*>(rings), ring_bytes / sizeof(float4));
    if (plan_.split_count > 1) merge_splits(plan_.splits);
  }

  /// A warp's sums take the place of its ring, as [head][kSumPitch].
  static constexpr int kSumPitch = Dim + 4;
  static_assert(kHeads * kSumPitch * sizeof(float) <= Cached::kBytes);

 private:
  static constexpr int kQuads = Dim / 4;

  __device__ float score_scale() const { return op_.keys.scale * (kLog2OfE * rsqrtf(Dim)); }
  __device__ int slot(int split, int head) const {
    return (block_of_heads_ * plan_.split_count + split) * kHeads + head;
  }

  __device__ void store(const Merged& merged, int quad) const {
    merged.store(op_.out + (sequence_ * op_.heads + first_head_) * Dim + 4 * quad, op_.values.scale,
                 op_.has_gates ? op_.head_input(sequence_, op_.first_gate() + first_head_) + 4 * quad : nullptr);
  }

  __device__ void load_constants() const {
#pragma unroll
    for (int first = 0; first < Dim; first += kThreads) {
      const int column = first + threadIdx.x;
      if (column >= Dim) break;
      shared_.angles[column] = op_.rotation[int64_t{position_} * Dim + column];
      if (op_.query_gain == nullptr) continue;
      shared_.gains[0][column] = op_.query_gain[column];
      shared_.gains[1][column] = op_.key_gain[column];
    }
    if (threadIdx.x >= heads_) return;
    shared_.sinks[threadIdx.x] =
        op_.sinks != nullptr ? bf16_to_float(op_.sinks[first_head_ + threadIdx.x]) * kLog2OfE : kNoScore;
  }

  /// Half a warp a query head. Each turns the key too, which is quicker than waiting for another to.
  __device__ void take_new_position() const {
    const int head = threadIdx.x / kHeadLanes;
    const bool normed = op_.query_gain != nullptr;
    HeadShare<Dim> query(op_.head_input(sequence_, first_head_ + min(head, heads_ - 1)));
    HeadShare<Dim> key(op_.head_input(sequence_, op_.heads + kv_head_));
    const Bf16Bits* value_input = op_.head_input(sequence_, op_.first_value() + kv_head_);
    float values[(Dim + kHeadThreads - 1) / kHeadThreads];
#pragma unroll
    for (int first = 0; first < Dim; first += kHeadThreads)
      values[first / kHeadThreads] = bf16_to_float(__ldcg(value_input + first + threadIdx.x % Dim));
    if (op_.norms_values) {
      const float scale = HeadShare<Dim>(value_input).inverse_rms(op_.norm_epsilon);
#pragma unroll
      for (float& value : values) value = round_to_bf16(value * scale);
    }
    query.turn(normed ? shared_.gains[0] : nullptr, op_.norm_epsilon, shared_.angles, op_.query_scale.at(position_));
    key.turn(normed ? shared_.gains[1] : nullptr, op_.norm_epsilon, shared_.angles);
    query.store(reinterpret_cast<Bf16Bits*>(shared_.queries[head]));
    if constexpr (InFp8) key.encode(op_.keys);
    const float score = query.dot(key) * score_scale();
    if (threadIdx.x % kHeadLanes == 0) shared_.new_scores[head] = score;
    const int64_t offset = cache_ + position_ % op_.slots() * Dim;
    if (appends_ && head == 0) key.store(op_.keys, offset);
    if (threadIdx.x >= Dim) return;
#pragma unroll
    for (int first = 0; first < Dim; first += kHeadThreads) {
      const float code = shared_.new_value[first + threadIdx.x] = op_.values.encode(values[first / kHeadThreads]);
      if (appends_) op_.values.store(offset + first + threadIdx.x, code);
    }
  }

  __device__ void share(const Softmax& softmax, float* sums, int warp, int lane) const {
    const float total = quad_sum(softmax.total);
    if (lane % 4 == 0) shared_.softmax[warp][lane / 4] = {softmax.largest, total};
#pragma unroll
    for (int i = 0; i < Dim / 4; ++i)
      sums[(lane % 4 * 2 + i % 2) * kSumPitch + Softmax::column(i / 4, i % 4, lane)] = softmax.sums[i / 4][i % 4];
  }

  __device__ void merge_warps(const Splits& splits, const float4* sums, int warp_pitch) const {
#pragma unroll 1
    for (int index = threadIdx.x; index < heads_ * kQuads; index += kThreads) {
      const int head = index / kQuads;
      Merged merged{split_ == 0 ? fmaxf(shared_.new_scores[head], shared_.sinks[head]) : kNoScore};
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp) merged.largest = fmaxf(merged.largest, shared_.softmax[warp][head].x);
#pragma unroll
      for (int warp = 0; warp < kWarps; ++warp)
        merged.add(shared_.softmax[warp][head], sums[warp * warp_pitch + head * (kSumPitch / 4) + index % kQuads]);
      if (split_ == 0) {
        merged.add({shared_.new_scores[head], 1}, reinterpret_cast<const float4*>(shared_.new_value)[index % kQuads]);
        merged.add({shared_.sinks[head], 1}, {});
      }
      if (plan_.split_count == 1) {
        store(merged, index);
        continue;
      }
      if (index % kQuads == 0) publish(splits.softmax + slot(split_, head), float2{merged.largest, merged.total});
      publish(splits.sums + slot(split_, 0) * kQuads + index, merged.sum);
    }
  }

  __device__ void merge_splits(const Splits& splits) const {
    constexpr int kBatch = Dim <= 64 ? 6 : 12;  // splits whose loads are in flight together
    // A head's softmax is cleared by the block that has read it, so no two blocks may share a head.
    constexpr int kOwnQuads = kThreads / kQuads * kQuads;
    const int first_index = (plan_.split_count - 1 - split_) * kOwnQuads + threadIdx.x;
    const int stride = plan_.split_count * kOwnQuads;
    const int end = threadIdx.x < kOwnQuads ? heads_ * kQuads : 0;
#pragma unroll 1
    for (int index = first_index; index < end; index += stride) {
      Merged merged{kNoScore};
#pragma unroll 1
      for (int first = 0; first < plan_.split_count; first += kBatch) {
        float2 softmax[kBatch];
        float4 sums[kBatch];
        Merged next{merged.largest};
        for (bool complete = false; !complete;) {
#pragma unroll
          for (int i = 0; i < kBatch; ++i) {
            const bool present = first + i < plan_.split_count;
            softmax[i] = present ? peek(splits.softmax + slot(first + i, index / kQuads)) : float2{kNoScore, 0};
            sums[i] = present ? peek(splits.sums + slot(first + i, 0) * kQuads + index) : float4{};
          }
          uint32_t highest = 0;
#pragma unroll
          for (int i = 0; i < kBatch; ++i) {
            for (const float word : {softmax[i].x, softmax[i].y, sums[i].x, sums[i].y, sums[i].z, sums[i].w})
              highest = max(highest, __float_as_uint(word));
          }
          complete = highest != kUnwritten;
        }
#pragma unroll
        for (int i = 0; i < kBatch; ++i) next.largest = fmaxf(next.largest, softmax[i].x);
        next.add({merged.largest, merged.total}, merged.sum);
#pragma unroll
        for (int i = 0; i < kBatch; ++i) next.add(softmax[i], sums[i]);
        merged = next;
      }
      store(merged, index);
    }
    __syncthreads();
    const float unwritten = __uint_as_float(kUnwritten);
#pragma unroll 1
    for (int index = first_index; index < end; index += stride) {
      for (int split = 0; split < plan_.split_count; ++split) {
        if (index % kQuads == 0) splits.softmax[slot(split, index / kQuads)] = {unwritten, unwritten};
        splits.sums[slot(split, 0) * kQuads + index] = {unwritten, unwritten, unwritten, unwritten};
      }
    }
  }

  const Attention& op_;
  const Plan& plan_;
  Memory& shared_;
  int sequence_;
  int split_;
  int block_of_heads_;
  int position_;
  int kv_head_;
  int first_head_;
  int heads_;
  bool appends_;
  int64_t cache_;
};

template <int Dim, bool InFp8>
__global__ void __launch_bounds__(Block<Dim, InFp8>::kThreads, 2)
    attention_kernel(const __grid_constant__ Attention op, const __grid_constant__ Plan plan) {
  extern __shared__ __align__(16) uint8_t rings[];
  __shared__ typename Block<Dim, InFp8>::Memory shared;
  if (plan.placeholders.hold_place()) return;
  Block<Dim, InFp8>(op, plan, shared).run(rings);
}

/// Splits cost a merge, so there are as few as keep memory busy to the end. Two blocks fit on an SM, and it takes
/// blocks on about two thirds of the SMs to use all the bandwidth.
int count_splits(int blocks_of_heads, int multiprocessors, int blocks_each) {
  const int enough = multiprocessors * 66 / 100;
  const int in_one_wave = multiprocessors * blocks_each / blocks_of_heads;
  if (in_one_wave * blocks_of_heads >= enough) return std::min(in_one_wave, kMostSplits);
  for (int count = in_one_wave + 1;; ++count) {
    const int blocks = count * blocks_of_heads;
    const int last_wave = (blocks - 1) % (2 * multiprocessors) + 1;
    if (enough - last_wave <= blocks / 16) return count;
  }
}

template <int Dim, bool InFp8>
Launch prepare_decode_attention(Gpu& gpu, const Attention& op) {
  using Kernel = Block<Dim, InFp8>;
  const int multiprocessors = gpu.limits().multiprocessors;
  const int blocks_a_sequence = op.kv_heads * ceil_div(op.heads / op.kv_heads, kHeads);
  const int blocks_of_heads = op.pass.sequences * blocks_a_sequence;
  const int room = half_multiprocessor(gpu.limits(), sizeof(typename Kernel::Memory));
  const int stage_bytes = Kernel::kWarps * Kernel::Cached::kBytes;
  const int whole_room = gpu.limits().shared_bytes_per_block - sizeof(typename Kernel::Memory);
  if (stage_bytes > whole_room)
    throw Unsupported("this GPU's shared memory is too small for heads of " + std::to_string(Dim));
  // Heads of 256 take a whole SM for two stages. One sequence does better with one, beside the matrices' blocks.
  const bool is_alone = op.pass.sequences == 1;
  const int stages = std::clamp(room / stage_bytes, is_alone ? 1 : std::min(2, whole_room / stage_bytes), kMostStages);

  const int turns = ceil_div(std::max(1, op.slots() - 1), Kernel::kWarps * kTilePositions);
  const int most = count_splits(blocks_of_heads, multiprocessors, is_alone ? 1 : 2);
  const int count = ceil_div(turns, std::max(is_alone ? kLeastTurnsAlone : kLeastTurns, ceil_div(turns, most)));
  const int64_t slots = count > 1 ? int64_t{blocks_of_heads} * count * kHeads : 0;
  const std::shared_ptr<void> results = gpu.allocate_filled(slots * (Dim * sizeof(float) + sizeof(float2)), 0xFF);
  auto* sums = static_cast<float4*>(results.get());
  Grid grid{dim3(count * blocks_a_sequence, op.pass.sequences), Kernel::kThreads, std::max(room, stages * stage_bytes)};
  const Placeholders placeholders = Placeholders::pad(grid, gpu.limits(), sizeof(typename Kernel::Memory));
  const Plan plan{{reinterpret_cast<float2*>(sums + slots * Dim / 4), sums},
                  count,
                  blocks_a_sequence,
                  stages,
                  gpu.fetching_flags(),
                  placeholders};
  return keeping(results, kernel_launch(gpu, attention_kernel<Dim, InFp8>, grid, op, plan));
}

}  // namespace

Launch prepare(Gpu& gpu, const Attention& op) {
  if (op.pass.positions > 1) return prepare_prompt_attention(gpu, op);
  return visit_head_size(op.head_dim, [&](auto size) {
    return op.keys.in_fp8 ? prepare_decode_attention<size.value, true>(gpu, op)
                          : prepare_decode_attention<size.value, false>(gpu, op);
  });
}

}  // namespace rankbench::cuda
