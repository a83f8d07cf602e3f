// The delta rule for prompts, in its chunked form. Limited by the scan's chain of `mma`s.
//   convolve  a thread for each two channels of a chunk
//   solve     a warp for each chunk of a value head: all that does not depend on the state
//   scan      a warp for each 16 columns of a state, which stays in its registers from chunk to chunk
//   finish    a warp for each token's value head: the norm and the gate. It also writes the history
//
// With S the state before a chunk, and K, Q and V its rows as convolved, the chunk's updates are
//   U = solve (V - recall K S),  and then  out = read Q S + mix U  and  S = decay S + K' keep U.
// `solve` and `mix` are lower triangular, the other factors diagonal, and all include the scales of the keys and
// queries. What is f32 meets the tensor cores as the sum of two BF16 parts.
#include "kernels/delta_net/sizes.cuh"
#include "kernels/device/async_copies.cuh"
#include "kernels/linear/piece_math.cuh"

namespace rankbench::cuda {
namespace {

constexpr int kChunk = kChunkPositions;
constexpr int kThreads = 128;
constexpr int kPadding = 8;  // of rows in shared memory, for the banks
static_assert(kChunk == kWarpLanes);

struct alignas(16) Chunk {
  using Parts = Bf16Bits[2][kChunk][kChunk + kPadding];

  Parts solve;
  Parts mix;
  float recall[kChunk];
  float read[kChunk];
  float keep[kChunk];
  float decay;
};
static_assert(sizeof(Chunk) <= kChunkBytes);

struct Job {
  DeltaNet op;
  int chunks;           // of each sequence
  Chunk* solved;        // [sequence][value head][chunk]
  Bf16Bits* convolved;  // [token][channel]
  float* unnormed;      // as `op.out`

  /// In all kernels, the grid's z is the sequence.
  __device__ int64_t token(int index) const { return int64_t{blockIdx.z} * op.pass.positions + index; }
  __device__ Bf16Bits* row(int index) const { return convolved + token(index) * op.channels(); }
  __device__ Chunk& chunk(int head, int which) const {
    return solved[(int64_t{blockIdx.z} * op.value_heads + head) * chunks + which];
  }
};

__global__ void __launch_bounds__(kThreads) convolve_kernel(const __grid_constant__ Job job) {
  const DeltaNet& op = job.op;
  begin_kernel();
  const int channel = 2 * (blockIdx.y * kThreads + threadIdx.x);
  if (channel >= op.channels()) return;
  const Cursor cursor = op.cursors[blockIdx.z];
  const int first = blockIdx.x * kChunk;
  const uint4 taps = *reinterpret_cast<const uint4*>(op.taps + channel * kConvTaps);
  uint32_t pairs[kConvTaps - 1 + kChunk];
#pragma unroll
  for (int i = 0; i < kConvTaps - 1; ++i) {
    const int index = first + i + 1 - kConvTaps;
    pairs[i] = round_to_bf16_pair(op.input_at(blockIdx.z, cursor, index, channel),
                                  op.input_at(blockIdx.z, cursor, index, channel + 1));
  }
#pragma unroll
  for (int i = 0; i < kChunk; ++i)
    pairs[kConvTaps - 1 + i] =
        *reinterpret_cast<const uint32_t*>(op.input(job.token(min(first + i, op.pass.positions - 1))) + channel);
#pragma unroll
  for (int i = 0; i < kChunk; ++i) {
    float sums[2] = {};
#pragma unroll
    for (int j = 0; j < 2 * kConvTaps; ++j) {
      float& sum = sums[j / kConvTaps];
      sum = fmaf(Bf16::lane_weight(pairs + i + j % kConvTaps, j / kConvTaps), Bf16::lane_weight(&taps.x, j), sum);
    }
    if (first + i < op.pass.positions)
      *reinterpret_cast<uint32_t*>(job.row(first + i) + channel) =
          round_to_bf16_pair(gated<true>(sums[0], sums[0]), gated<true>(sums[1], sums[1]));
  }
}

using Products = float[kChunk][kChunk + 1];

/// Of each of a chunk's heads at `left` with each at `right`, by one warp. Both take their columns in the same wrong
/// order.
template <int Dim>
__device__ void multiply_heads(const Job& job, int left, int right, Products& products) {
  const int lane = threadIdx.x;
  float sums[2][4][4] = {};
#pragma unroll
  for (int column = 0; column < Dim; column += 32) {
    uint4 words[2][4];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int index = blockIdx.x * kChunk + i % 4 * 8 + lane / 4;
      const Bf16Bits* own = job.row(index) + (i < 4 ? left : right) + column + lane % 4 * 8;
      words[i / 4][i % 4] = index < job.op.pass.positions ? *reinterpret_cast<const uint4*>(own) : uint4{};
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint4 upper = words[0][i / 4 * 2];
      const uint4 lower = words[0][i / 4 * 2 + 1];
      const uint4 other = words[1][i % 4];
      mma_bf16(sums[i / 4][i % 4], {upper.x, lower.x, upper.y, lower.y}, other.x, other.y);
      mma_bf16(sums[i / 4][i % 4], {upper.z, lower.z, upper.w, lower.w}, other.z, other.w);
    }
  }
#pragma unroll
  for (int i = 0; i < 32; ++i)
    products[i / 16 * 16 + i / 2 % 2 * 8 + lane / 4][i / 4 % 4 * 8 + lane % 4 * 2 + i % 2] =
        sums[i / 16][i / 4 % 4][i % 4];
}

__device__ void store_parts(Chunk::Parts& parts, int row, float value) {
  const float high = round_to_bf16(value);
  parts[0][row][threadIdx.x] = float_to_bf16(high);
  parts[1][row][threadIdx.x] = float_to_bf16(value - high);
}

/// A lane is a position, and works out its own column of both triangles. Positions past the end change nothing.
template <int Dim>
__global__ void __launch_bounds__(kWarpLanes) solve_kernel(const __grid_constant__ Job job) {
  __shared__ Products keys;
  __shared__ Products queries;
  const DeltaNet& op = job.op;
  const int head = blockIdx.y;
  const int lane = threadIdx.x;
  begin_kernel();
  multiply_heads<Dim>(job, op.query_at(head), op.query_at(head), queries);
  multiply_heads<Dim>(job, op.key_at(head), op.key_at(head), keys);
  __syncwarp();
  const float query_scale = rsqrtf((queries[lane][lane] + kLengthEpsilon) * Dim);
  const float key_scale = rsqrtf(keys[lane][lane] + kLengthEpsilon);
  __syncwarp();
  multiply_heads<Dim>(job, op.query_at(head), op.key_at(head), queries);
  __syncwarp();

  const int index = blockIdx.x * kChunk + lane;
  const bool present = index < op.pass.positions;
  const float strength = present ? op.strength(job.token(index), head) : 0;
  const float log_decay = present ? op.log_decay(job.token(index), head) : 0;
  Chunk& chunk = job.chunk(head, blockIdx.x);
  float since_start = 0;  // the logarithms of the decays up to this position, and from it to `row`
  float to_row = 0;
  float column[kChunk];
#pragma unroll
  for (int row = 0; row < kChunk; ++row) {
    const float of_row = __shfl_sync(kAllLanes, log_decay, row);
    since_start += row <= lane ? of_row : 0;
    to_row += row > lane ? of_row : 0;
    const float decay = row >= lane ? expf(to_row) : 0;
    store_parts(chunk.mix, row, decay * __shfl_sync(kAllLanes, query_scale, row) * queries[row][lane]);
    const float row_scale = __shfl_sync(kAllLanes, key_scale, row);
    const float overlap = decay * row_scale * keys[row][lane];
    float sum = row == lane ? 1 : 0;
#pragma unroll
    for (int earlier = 0; earlier < row; ++earlier)
      sum = fmaf(-__shfl_sync(kAllLanes, overlap, earlier), column[earlier], sum);
    column[row] = sum * __shfl_sync(kAllLanes, strength, row) * row_scale;
    store_parts(chunk.solve, row, column[row]);
  }
  chunk.recall[lane] = expf(since_start) * key_scale;
  chunk.read[lane] = expf(since_start) * query_scale;
  chunk.keep[lane] = expf(to_row);
  if (lane == kChunk - 1) chunk.decay = expf(since_start);
}

/// 16 rows of f32 in an `mma`'s sums: lane (g, t) has rows g and g + 8, and of each 8 columns 2t and 2t + 1.
template <int Columns>
struct Rows {
  float values[Columns / 2] = {};

  __device__ static int row(int i) { return threadIdx.x % kWarpLanes / 4 + i / 2 % 2 * 8; }
  __device__ static int column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }
};

/// The same as the left operands of `mma`s.
template <int Columns>
struct Operand {
  uint4 parts[Columns / 16][2];

  __device__ explicit Operand(const Rows<Columns>& rows) {
#pragma unroll
    for (int i = 0; i < Columns / 4; ++i) {
      const float* pair = rows.values + 2 * i;
      const uint32_t high = (&parts[i / 4][0].x)[i % 4] = round_to_bf16_pair(pair[0], pair[1]);
      (&parts[i / 4][1].x)[i % 4] =
          round_to_bf16_pair(pair[0] - Bf16::lane_weight(&high, 0), pair[1] - Bf16::lane_weight(&high, 1));
    }
  }

  /// sums += this * right'
  __device__ void times_transposed(const Bf16Bits (&right)[kChunk][Columns + kPadding], Rows<kChunk>& sums) const {
    const int lane = threadIdx.x % kWarpLanes;
#pragma unroll
    for (int step = 0; step < Columns / 16; ++step) {
#pragma unroll
      for (int first = 0; first < kChunk; first += 16) {
        add(step,
            load_matrices<false>(
                shared_address(&right[first + lane / 16 * 8 + lane % 8][step * 16 + lane / 8 % 2 * 8])),
            sums.values + first / 2);
      }
    }
  }

  /// sums += this * right
  template <int Width>
  __device__ void times(const Bf16Bits (&right)[Columns][Width + kPadding], Rows<Width>& sums) const {
    const int lane = threadIdx.x % kWarpLanes;
#pragma unroll
    for (int step = 0; step < Columns / 16; ++step) {
#pragma unroll
      for (int first = 0; first < Width; first += 16)
        add(step, load_matrices<true>(shared_address(&right[step * 16 + lane % 16][first + lane / 16 * 8])),
            sums.values + first / 2);
    }
  }

 private:
  __device__ void add(int step, uint4 right, float* sums) const {
#pragma unroll
    for (const uint4& part : parts[step]) {
      mma_bf16(sums, part, right.x, right.y);
      mma_bf16(sums + 4, part, right.z, right.w);
    }
  }
};

/// What a block of the scan needs of one chunk.
template <int Dim>
struct Stage {
  static constexpr int kColumns = Dim < 64 ? Dim : 64;
  static constexpr int kThreads = kColumns / 16 * kWarpLanes;

  Chunk chunk;
  Bf16Bits queries[kChunk][Dim + kPadding];
  Bf16Bits keys[kChunk][Dim + kPadding];
  Bf16Bits values[kChunk][kColumns + kPadding];

  __device__ void fetch(const Job& job, int which) {
    const int head = blockIdx.y;
    const auto* solved = reinterpret_cast<const uint4*>(&job.chunk(head, which));
    for (int quad = threadIdx.x; quad < sizeof(Chunk) / 16; quad += kThreads)
      copy_16_bytes(shared_address(&chunk) + 16 * quad, solved + quad);
    fetch_heads(job, which, job.op.query_at(head), queries);
    fetch_heads(job, which, job.op.key_at(head), keys);
    fetch_heads(job, which, job.op.value_at(head) + blockIdx.x * kColumns, values);
    end_copy_group();
  }

 private:
  template <int Pitch>
  __device__ static void fetch_heads(const Job& job, int which, int channel, Bf16Bits (&rows)[kChunk][Pitch]) {
    constexpr int kQuads = (Pitch - kPadding) / 8;
#pragma unroll
    for (int first = 0; first < kChunk * kQuads; first += kThreads) {
      const int row = (first + threadIdx.x) / kQuads;
      const int column = (first + threadIdx.x) % kQuads * 8;
      const bool present = which * kChunk + row < job.op.pass.positions;
      copy_16_bytes(shared_address(&rows[row][column]), job.row(present ? which * kChunk + row : 0) + channel + column,
                    present);
    }
  }
};

/// All is transposed, so that one product's sums are the next one's left operand: rows are the values' columns.
template <int Dim>
__global__ void __launch_bounds__(Stage<Dim>::kThreads) scan_kernel(const __grid_constant__ Job job) {
  extern __shared__ __align__(16) uint8_t shared[];
  auto* stages = reinterpret_cast<Stage<Dim>*>(shared);
  const DeltaNet& op = job.op;
  const int head = blockIdx.y;
  const int own_start = threadIdx.x / kWarpLanes * 16;
  const int first_column = blockIdx.x * Stage<Dim>::kColumns + own_start;
  begin_kernel();
  stages[0].fetch(job, 0);
  const Cursor cursor = op.cursors[blockIdx.z];
  float* stored = op.state(cursor.sequence, head) + first_column;
  Rows<Dim> state;
#pragma unroll
  for (int i = 0; i < Dim / 2; ++i)
    state.values[i] = cursor.position > 0 ? stored[state.column(i) * Dim + state.row(i)] : 0;

#pragma unroll 1
  for (int which = 0; which < job.chunks; ++which) {
    await_copy_groups<0>();
    __syncthreads();
    if (which + 1 < job.chunks) stages[(which + 1) % 2].fetch(job, which + 1);
    const Stage<Dim>& stage = stages[which % 2];
    Rows<kChunk> misses;
    Rows<kChunk> out;
    const Operand<Dim> old_state(state);
    old_state.times_transposed(stage.keys, misses);
    old_state.times_transposed(stage.queries, out);
#pragma unroll
    for (int i = 0; i < kChunk / 2; ++i) {
      const int position = out.column(i);
      misses.values[i] = bf16_to_float(stage.values[position][own_start + out.row(i)]) -
                         stage.chunk.recall[position] * misses.values[i];
      out.values[i] *= stage.chunk.read[position];
    }
    Rows<kChunk> updates;
#pragma unroll
    for (const auto& part : stage.chunk.solve) Operand<kChunk>(misses).times_transposed(part, updates);
#pragma unroll
    for (const auto& part : stage.chunk.mix) Operand<kChunk>(updates).times_transposed(part, out);
#pragma unroll
    for (int i = 0; i < kChunk / 2; ++i) {
      updates.values[i] *= stage.chunk.keep[out.column(i)];
      const int index = which * kChunk + out.column(i);
      if (index < op.pass.positions)
        job.unnormed[(job.token(index) * op.value_heads + head) * Dim + first_column + out.row(i)] = out.values[i];
    }
#pragma unroll
    for (float& value : state.values) value *= stage.chunk.decay;
    Operand<kChunk>(updates).template times<Dim>(stage.keys, state);
  }
#pragma unroll
  for (int i = 0; i < Dim / 2; ++i) stored[state.column(i) * Dim + state.row(i)] = state.values[i];
}

template <int Dim>
__global__ void __launch_bounds__(kThreads) finish_kernel(const __grid_constant__ Job job) {
  const DeltaNet& op = job.op;
  begin_kernel();
  const int index = blockIdx.x;
  const int64_t token = job.token(index);
  if (op.pass.positions - index <= kConvTaps) {
    const Cursor cursor = op.cursors[blockIdx.z];
    for (int channel = blockIdx.y * kThreads + threadIdx.x; channel < op.channels(); channel += gridDim.y * kThreads)
      *op.past(cursor.sequence, channel, cursor.position + index) = op.input(token)[channel];
  }
  const int head = (blockIdx.y * kThreads + threadIdx.x) / kWarpLanes;
  if (head >= op.value_heads) return;
  const int lane = threadIdx.x % kWarpLanes;
  float values[Dim / kWarpLanes];
  float squares = 0;
#pragma unroll
  for (int i = 0; i < Dim / kWarpLanes; ++i) {
    values[i] = job.unnormed[(token * op.value_heads + head) * Dim + i * kWarpLanes + lane];
    squares = fmaf(values[i], values[i], squares);
  }
  const float scale = rsqrtf(warp_sum(squares) / Dim + op.norm_epsilon);
#pragma unroll
  for (int i = 0; i < Dim / kWarpLanes; ++i) op.store(token, head, i * kWarpLanes + lane, values[i] * scale);
}

template <int Dim>
Launch prepare_size(Gpu& gpu, const Job& job) {
  const DeltaNet& op = job.op;
  const auto over = [&](int x, int y) { return dim3(x, y, op.pass.sequences); };
  return in_sequence(
      {kernel_launch(gpu, convolve_kernel, {over(job.chunks, ceil_div(op.channels(), 2 * kThreads)), kThreads}, job),
       kernel_launch(gpu, solve_kernel<Dim>, {over(job.chunks, op.value_heads), kWarpLanes}, job),
       kernel_launch(gpu, scan_kernel<Dim>,
                     {over(Dim / Stage<Dim>::kColumns, op.value_heads), Stage<Dim>::kThreads, 2 * sizeof(Stage<Dim>)},
                     job),
       kernel_launch(gpu, finish_kernel<Dim>,
                     {over(op.pass.positions, ceil_div(op.value_heads * kWarpLanes, kThreads)), kThreads}, job)});
}

}  // namespace

Launch prepare_delta_prompt(Gpu& gpu, const DeltaNet& op) {
  const int chunks = ceil_div(op.pass.positions, kChunk);
  const int64_t solved = int64_t{op.pass.sequences} * op.value_heads * chunks;
  const int64_t convolved = int64_t{op.pass.tokens()} * op.channels();
  const int64_t unnormed = int64_t{op.pass.tokens()} * op.value_heads * op.head_dim;
  const std::shared_ptr<void> scratch =
      gpu.scratch(solved * sizeof(Chunk) + convolved * sizeof(Bf16Bits) + unnormed * sizeof(float));
  Job job{op, chunks, static_cast<Chunk*>(scratch.get())};
  job.convolved = reinterpret_cast<Bf16Bits*>(job.solved + solved);
  job.unnormed = reinterpret_cast<float*>(job.convolved + convolved);
  return keeping(scratch, visit_delta_size(op.head_dim, [&](auto size) { return prepare_size<size.value>(gpu, job); }));
}

}  // namespace rankbench::cuda
