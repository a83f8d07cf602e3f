// What prompt attention's two kernels share: the keys and values that are staged for them, and one warp's queries.
#pragma once

#include "kernels/attention/heads.cuh"

namespace rankbench::cuda {

constexpr int kLargestKeyTile = 128;

/// The codes of all that a pass sees, in BF16 and in order of position, whatever the cache's format and wherever its
/// ring wraps round: [keys, values][sequence][kv_head][row][head_dim]. The pass's first position is at row `history`.
/// The kLargestKeyTile rows before position 0 are zero.
struct StagedKv {
  Bf16Bits* codes;
  int history;
  int rows;

  [[nodiscard]] __device__ static int plane(const Attention& op, bool of_values, int sequence, int kv_head) {
    return ((of_values ? op.pass.sequences : 0) + sequence) * op.kv_heads + kv_head;
  }

  [[nodiscard]] __device__ Bf16Bits* first_new(const Attention& op, bool of_values, int sequence, int kv_head) const {
    return codes + (int64_t{plane(op, of_values, sequence, kv_head)} * rows + history) * op.head_dim;
  }
};

/// One warp's 16 queries of one head, against tiles of `Keys` positions. Lane (g, t) has rows g and g + 8, and of each
/// 8 columns 2t and 2t + 1, as `mma` and `wgmma` lay them out. Staged columns are in such an order that those of a lane
/// are neighbours in the queries and in the output, of which the warp has `Columns`.
template <int Dim, int Keys, int Columns = Dim>
struct WarpQueries {
  static constexpr int kWords = Dim % 64 == 0 ? 4 : 2;  // that a lane loads or stores at once
  static constexpr int kRun = 8 * kWords;               // the columns of four lanes, which divide half a head
  using Words = std::conditional_t<kWords == 4, uint4, uint2>;
  using Scores = float[Keys / 2];
  using Weights = uint4[Keys / 16];

  uint4 queries[Dim / 16];
  float largest[2];
  float total[2];
  float sums[Columns / 2] = {};

  __device__ static int staged_column(int column) {
    return column / kRun * kRun + column / 2 % kWords * 8 + column % kRun / (2 * kWords) * 2 + column % 2;
  }

  /// `index` is that of this lane's first row among the pass's positions. Rows past their end repeat the last.
  __device__ WarpQueries(const Attention& op, int sequence, int head, int origin, int index) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int own = min(index + 8 * row, op.pass.positions - 1);
      float values[Dim / 4];
      load(op.head_input(int64_t{sequence} * op.pass.positions + own, head), values);
      if (op.query_gain != nullptr) norm(op, values);
      rotate(op.rotation + int64_t{origin + own} * Dim, values);
      const float factor = op.query_scale.at(origin + own);
#pragma unroll
      for (float& value : values) value *= factor;
#pragma unroll
      for (int i = 0; i < Dim / 16; ++i) {
        (row == 0 ? queries[i].x : queries[i].y) = round_to_bf16_pair(values[4 * i], values[4 * i + 1]);
        (row == 0 ? queries[i].z : queries[i].w) = round_to_bf16_pair(values[4 * i + 2], values[4 * i + 3]);
      }
      largest[row] = op.sinks != nullptr ? bf16_to_float(op.sinks[head]) * kLog2OfE : kNoScore;
      total[row] = op.sinks != nullptr && threadIdx.x % 4 == 0 ? 1 : 0;
    }
  }

  /// The tile starts at position `start`, and this lane's first row is at `position`.
  __device__ static void mask(const Attention& op, Scores& scores, int start, int position) {
    const int own_start = start + threadIdx.x % 4 * 2;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int first = op.first_visible(position + 8 * row) - own_start;
      const int last = position + 8 * row - own_start;
#pragma unroll
      for (int i = 0; i < Keys / 4; ++i) {
        const int seen = i / 2 * 8 + i % 2;
        if (seen < first || seen > last) scores[i / 2 * 4 + 2 * row + i % 2] = -INFINITY;
      }
    }
  }

  /// Turns products into weights, and returns what each row's sums must then be multiplied by.
  __device__ float2 weigh(const Attention& op, Scores& scores) {
    const float scale = op.keys.scale * (kLog2OfE * rsqrtf(Dim));
    float decays[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float best = -INFINITY;
#pragma unroll
      for (int i = 2 * row; i < Keys / 2; i += 4) best = fmaxf(best, fmaxf(scores[i], scores[i + 1]));
      best = fmaxf(largest[row], quad_max(best) * scale);
      decays[row] = two_to_the(largest[row] - best);
      largest[row] = best;
      total[row] *= decays[row];
    }
#pragma unroll
    for (int i = 0; i < Keys / 2; ++i)
      total[i / 2 % 2] += scores[i] = two_to_the(fmaf(scores[i], scale, -largest[i / 2 % 2]));
    return {decays[0], decays[1]};
  }

  __device__ void decay(float2 by) {
#pragma unroll
    for (int i = 0; i < Columns / 2; ++i) sums[i] *= i / 2 % 2 == 0 ? by.x : by.y;
  }

  __device__ static void round(const Scores& scores, Weights& weights) {
#pragma unroll
    for (int i = 0; i < Keys / 16; ++i) {
      const float* own = scores + 8 * i;
      weights[i] = {round_to_bf16_pair(own[0], own[1]), round_to_bf16_pair(own[2], own[3]),
                    round_to_bf16_pair(own[4], own[5]), round_to_bf16_pair(own[6], own[7])};
    }
  }

  __device__ void store(const Attention& op, int sequence, int head, int index, int first_column = 0) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float scale = op.values.scale * __frcp_rn(quad_sum(total[row]));
      if (index + 8 * row >= op.pass.positions) continue;
      const int64_t token = int64_t{sequence} * op.pass.positions + index + 8 * row;
      Bf16Bits* out = op.out + (token * op.heads + head) * Dim + first_column;
      const Bf16Bits* gates = op.head_input(token, op.first_gate() + head) + first_column;
#pragma unroll
      for (int run = 0; run < Columns / kRun; ++run) {
        Words words;
#pragma unroll
        for (int i = 0; i < kWords; ++i) {
          const float* pair = sums + (run * kWords + i) * 4 + 2 * row;
          reinterpret_cast<uint32_t*>(&words)[i] = gate_pair(
              pair[0] * scale, pair[1] * scale, op.has_gates ? gates + column(2 * (run * kWords + i)) : nullptr);
        }
        *reinterpret_cast<Words*>(out + column(run * 2 * kWords)) = words;
      }
    }
  }

 private:
  /// Of this lane's value `i`.
  __device__ static int column(int i) {
    return i / (2 * kWords) * kRun + threadIdx.x % 4 * 2 * kWords + i % (2 * kWords);
  }

  __device__ static void load(const Bf16Bits* head, float (&values)[Dim / 4]) {
#pragma unroll
    for (int first = 0; first < Dim / 4; first += 2 * kWords) {
      const Words words = *reinterpret_cast<const Words*>(head + column(first));
#pragma unroll
      for (int i = 0; i < 2 * kWords; ++i)
        values[first + i] = Bf16::lane_weight(reinterpret_cast<const uint32_t*>(&words), i);
    }
  }

  __device__ static void norm(const Attention& op, float (&values)[Dim / 4]) {
    float gains[Dim / 4];
    load(op.query_gain, gains);
    float squares = 0;
#pragma unroll
    for (const float value : values) squares = fmaf(value, value, squares);
    const float scale = rsqrtf(quad_sum(squares) * (1.0F / Dim) + op.norm_epsilon);
#pragma unroll
    for (int i = 0; i < Dim / 4; ++i) values[i] *= scale * gains[i];
  }

  __device__ static void rotate(const float* angles, float (&values)[Dim / 4]) {
#pragma unroll
    for (int first = 0; first < Dim / 8; first += 4) {
      const float4 cos = *reinterpret_cast<const float4*>(angles + column(first));
      const float4 sin = *reinterpret_cast<const float4*>(angles + Dim / 2 + column(first));
#pragma unroll
      for (int i = 0; i < 4; ++i) rotate_pair(values[first + i], values[Dim / 8 + first + i], (&cos.x)[i], (&sin.x)[i]);
    }
  }
};

/// Both start once the staging is enqueued. The first takes only heads of 64 or 128.
Launch prepare_wgmma_attention(Gpu& gpu, const Attention& op, const StagedKv& staged);
Launch prepare_mma_attention(Gpu& gpu, const Attention& op, const StagedKv& staged);

}  // namespace rankbench::cuda
