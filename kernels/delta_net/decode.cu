// The delta rule for one position. Limited by device memory, which reads and writes each state once, and at small
// batches by latency.
//
// A block takes one value head of one sequence. A thread keeps four columns of every eighth row of the state in
// registers, and loads them while earlier kernels still run. The key and the query both meet the old state, so the
// block sums only once.
#include "kernels/delta_net/sizes.cuh"
#include "kernels/device/placeholders.cuh"

namespace rankbench::cuda {
namespace {

constexpr int kRowGroups = 8;

__device__ void add_multiple(float4& sum, float factor, float4 values) {
  sum = {fmaf(factor, values.x, sum.x), fmaf(factor, values.y, sum.y), fmaf(factor, values.z, sum.z),
         fmaf(factor, values.w, sum.w)};
}

template <int Dim>
struct Shared {
  alignas(16) float heads[3][Dim];      // the query, the key and the value
  float4 sums[2][kRowGroups][Dim / 4];  // of the state's rows, by the query and by the key
  float output_scales[Dim];

  /// In every lane.
  __device__ float dot(int first, int second) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < Dim; i += kWarpLanes)
      sum = fmaf(heads[first][i + threadIdx.x % kWarpLanes], heads[second][i + threadIdx.x % kWarpLanes], sum);
    return warp_sum(sum);
  }

  __device__ void add_sums(float4& total, float factor, int which, int quad) const {
#pragma unroll
    for (int group = 0; group < kRowGroups; ++group) add_multiple(total, factor, sums[which][group][quad]);
  }
};

/// A thread's part in taking the token's inputs: a column of the query and the value, or of the key and the gate. All
/// else that it needs comes from device memory, and so is loaded before the wait.
template <int Dim>
class Column {
 public:
  __device__ Column(const DeltaNet& op, Cursor cursor)
      : op_(op),
        cursor_(cursor),
        channel_(index() + (has_value() ? op.query_at(blockIdx.x) : op.key_at(blockIdx.x))),
        of_channel_(op.convolution(blockIdx.y, cursor, 0, channel_)) {
    if (has_value()) {
      of_value_ = op.convolution(blockIdx.y, cursor, 0, op.value_at(blockIdx.x) + index());
    } else {
      gain_ = op.gain[index()];
    }
  }

  /// The history's slot for this position is not among those that are read, so blocks that share a key do not race.
  __device__ void take(Shared<Dim>& shared) const {
    const int head = blockIdx.x;
    const int other_channel = index() + (has_value() ? op_.value_at(head) : op_.gate_at(head));
    const Bf16Bits own = op_.input(blockIdx.y)[channel_];
    const Bf16Bits other = op_.input(blockIdx.y)[other_channel];
    shared.heads[threadIdx.x / Dim][index()] = of_channel_.with(bf16_to_float(own));
    if (head % op_.group() == 0) *op_.past(cursor_.sequence, channel_, cursor_.position) = own;
    if (has_value()) {
      shared.heads[2][index()] = of_value_.with(bf16_to_float(other));
      *op_.past(cursor_.sequence, other_channel, cursor_.position) = other;
    } else {
      shared.output_scales[index()] = DeltaNet::output_scale(gain_, other);
    }
  }

 private:
  __device__ static int index() { return threadIdx.x % Dim; }
  __device__ static bool has_value() { return threadIdx.x < Dim; }

  const DeltaNet& op_;
  Cursor cursor_;
  int channel_;
  Convolution of_channel_;
  Convolution of_value_;
  Bf16Bits gain_ = 0;
};

template <int Dim>
__global__ void __launch_bounds__(2 * Dim, 2)
    step_kernel(const __grid_constant__ DeltaNet op, Placeholders placeholders) {
  constexpr int kQuads = Dim / 4;
  constexpr int kRows = Dim / kRowGroups;
  __shared__ Shared<Dim> shared;
  if (placeholders.hold_place()) return;
  const int head = blockIdx.x;
  const int token = blockIdx.y;
  const int group = threadIdx.x / kQuads;
  const int quad = threadIdx.x % kQuads;
  const Cursor cursor = op.cursors[token];
  float4* state = reinterpret_cast<float4*>(op.state(cursor.sequence, head)) + threadIdx.x;
  float4 rows[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) rows[i] = cursor.position > 0 ? __ldcg(state + i * 2 * Dim) : float4{};
  const Column<Dim> column(op, cursor);
  const Forgetting forgetting = op.forgetting(head);
  wait_for_earlier_kernels();
  let_next_kernel_start();

  const Bf16Bits step = op.input(token)[op.step_at(head)];
  const Bf16Bits strength_input = op.input(token)[op.strength_at(head)];
  column.take(shared);
  const float decay = expf(forgetting.log_decay(step));
  const float strength = DeltaNet::strength_of(strength_input);
  __syncthreads();
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    float4 sum{};
#pragma unroll
    for (int i = 0; i < kRows; ++i) add_multiple(sum, shared.heads[which][i * kRowGroups + group], rows[i]);
    shared.sums[which][group][quad] = sum;
  }
  const float key_scale = rsqrtf(shared.dot(1, 1) + kLengthEpsilon);
  __syncthreads();

  float4 miss = reinterpret_cast<const float4*>(shared.heads[2])[quad];
  shared.add_sums(miss, -decay * key_scale, 1, quad);
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    float4 row{};
    add_multiple(row, decay, rows[i]);
    add_multiple(row, shared.heads[1][i * kRowGroups + group] * (key_scale * strength), miss);
    state[i * 2 * Dim] = row;
  }
  if (threadIdx.x >= kWarpLanes) return;

  const float query_scale = rsqrtf((shared.dot(0, 0) + kLengthEpsilon) * Dim);
  float4 out{};
  shared.add_sums(out, decay * query_scale, 0, quad);
  add_multiple(out, shared.dot(0, 1) * query_scale * key_scale * strength, miss);
  // Where a head is narrower than the warp, every column is in it equally often.
  const float squares = warp_sum(out.x * out.x + out.y * out.y + out.z * out.z + out.w * out.w);
  const float scale = rsqrtf(squares / (4 * kWarpLanes) + op.norm_epsilon);
  if (group > 0) return;
#pragma unroll
  for (int i = 0; i < 4; ++i)
    op.output(token, head)[4 * quad + i] = float_to_bf16((&out.x)[i] * scale * shared.output_scales[4 * quad + i]);
}

}  // namespace

Launch prepare(Gpu& gpu, const DeltaNet& op) {
  if (op.pass.positions > 1) return prepare_delta_prompt(gpu, op);
  return visit_delta_size(op.head_dim, [&](auto size) {
    Grid grid{dim3(op.value_heads, op.pass.sequences), 2 * size.value};
    const Placeholders placeholders = Placeholders::pad(grid, gpu.limits(), sizeof(Shared<size.value>));
    return kernel_launch(gpu, step_kernel<size.value>, grid, op, placeholders);
  });
}

}  // namespace rankbench::cuda
