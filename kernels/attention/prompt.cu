// Causal attention over a prompt: staging its keys and values (prompt.cuh), and choosing the kernel that attends. No
// scores are stored, so memory is linear in the context. Staging is limited by L2.
//   recall  a thread for each two columns of a cached position, before a ring overwrites it
//   append  half a warp for each KV head of each token: norms and rotates the key, and fills the cache too
#include <algorithm>

#include "kernels/attention/prompt.cuh"

namespace rankbench::cuda {
namespace {

constexpr int kThreads = 256;

template <int Dim>
__device__ int staged_column(int column) {
  return WarpQueries<Dim, kLargestKeyTile>::staged_column(column);
}

template <int Dim>
__global__ void __launch_bounds__(kThreads) recall_kernel(const __grid_constant__ Attention op, StagedKv staged) {
  begin_kernel();
  const Cursor cursor = op.cursors[blockIdx.z];
  const int pairs = min(staged.history, cursor.position + kLargestKeyTile) * (Dim / 2);
  for (int pair = blockIdx.x * kThreads + threadIdx.x; pair < pairs; pair += gridDim.x * kThreads) {
    const int back = 1 + pair / (Dim / 2);
    const int column = pair % (Dim / 2) * 2;
    uint32_t words[2] = {};
    if (back <= cursor.position) {
      const int64_t at = op.cache_offset(cursor.sequence, blockIdx.y, cursor.position - back) + column;
      words[0] = round_to_bf16_pair(op.keys.load(at), op.keys.load(at + 1));
      words[1] = round_to_bf16_pair(op.values.load(at), op.values.load(at + 1));
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      Bf16Bits* row = staged.first_new(op, i == 1, blockIdx.z, blockIdx.y) - back * Dim;
      *reinterpret_cast<uint32_t*>(row + staged_column<Dim>(column)) = words[i];
    }
  }
}

template <int Dim>
__global__ void __launch_bounds__(kThreads) append_kernel(const __grid_constant__ Attention op, StagedKv staged) {
  begin_kernel();
  const int kv_head = blockIdx.y;
  const int sequence = blockIdx.z;
  const Cursor cursor = op.cursors[sequence];
  const int wanted = (blockIdx.x * kThreads + threadIdx.x) / kHeadLanes;
  const int index = min(wanted, op.pass.positions - 1);  // spare lanes still join the shuffles
  const int64_t token = int64_t{sequence} * op.pass.positions + index;
  HeadShare<Dim> key(op.head_input(token, op.heads + kv_head));
  HeadShare<Dim> value(op.head_input(token, op.first_value() + kv_head));
  key.turn(op.key_gain, op.norm_epsilon, op.rotation + int64_t{cursor.position + index} * Dim);
  if (op.norms_values) value.scale_and_round(value.inverse_rms(op.norm_epsilon));
  if (index != wanted) return;
  const auto append = [&](HeadShare<Dim>& share, const KvCache& cache, bool of_values) {
    share.encode(cache);
    Bf16Bits* row = staged.first_new(op, of_values, sequence, kv_head) + index * Dim;
#pragma unroll
    for (int i = 0; i < share.kCount; ++i)
      row[staged_column<Dim>(share.element(i))] = __bfloat16_as_ushort(__float2bfloat16_rn(share.values[i]));
    if (op.pass.positions - index <= op.slots())
      share.store(cache, op.cache_offset(cursor.sequence, kv_head, cursor.position + index));
  };
  append(key, op.keys, false);
  append(value, op.values, true);
}

}  // namespace

Launch prepare_prompt_attention(Gpu& gpu, const Attention& op) {
  const int history = std::min(op.slots() - 1, op.capacity - op.pass.positions);
  const int rows = history + op.pass.positions;
  const int heads = op.pass.sequences * op.kv_heads;
  const std::shared_ptr<void> scratch = gpu.scratch(2 * int64_t{heads} * rows * op.head_dim * sizeof(Bf16Bits));
  const StagedKv staged{static_cast<Bf16Bits*>(scratch.get()), history, rows};
  const auto over_heads = [&](int blocks) { return Grid{dim3(blocks, op.kv_heads, op.pass.sequences), kThreads}; };
  const int recalling = std::min(ceil_div(history, 8), ceil_div(8 * gpu.limits().multiprocessors, heads));
  const Launch stage = visit_head_size(op.head_dim, [&](auto size) {
    const Launch append = kernel_launch(gpu, append_kernel<size.value>,
                                        over_heads(ceil_div(op.pass.positions * kHeadLanes, kThreads)), op, staged);
    if (history == 0) return append;
    return in_sequence({kernel_launch(gpu, recall_kernel<size.value>, over_heads(recalling), op, staged), append});
  });
  const bool by_wgmma = gpu.uses_wgmma() && (op.head_dim == 64 || op.head_dim == 128);
  return keeping(scratch,
                 in_sequence({stage, (by_wgmma ? prepare_wgmma_attention : prepare_mma_attention)(gpu, op, staged)}));
}

}  // namespace rankbench::cuda
