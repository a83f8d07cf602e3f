// The end of an item of tiles_wgmma.cu. The sums pass through shared memory as [token][row], after which a warp has all
// of one token's rows, four a lane. The blocks of a cluster take turns at the tokens, and add up each other's sums.
#pragma once

#include "kernels/linear/ending.cuh"
#include "kernels/linear/wgmma_step.cuh"

namespace rankbench::cuda {

constexpr int kMultiplyingWarps = 8;
constexpr int kSumPitch = kTileRows + 4;  // floats, padded for the banks

#if RB_WGMMA

/// One warp's part. It is made before the sums are, so that its loads have arrived by then.
template <class Step, int Chunk>
class Ender {
 public:
  /// The item has the rows up to `end_row`. This is block `split` of `splits`.
  __device__ Ender(const Multiplication& work, int rows, TokenTile tile, int first_row, int end_row, int split,
                   int splits)
      : work_(work),
        tile_(tile),
        rows_{first_row + static_cast<int>(threadIdx.x % kWarpLanes) * kRowsEach, rows},
        has_rows_(rows_.row < end_row),
        first_token_(split * kMultiplyingWarps + threadIdx.x / kWarpLanes),
        splits_(splits) {
    __builtin_assume(rows % kRowsEach == 0);
    const int place = tile.first_place + min(token(threadIdx.x % kWarpLanes), tile.count - 1);
    if (has_rows_) terms_ = RowTerms(work.weights, rows_, tile.expert);
    scale_ = work.inputs.scales != nullptr ? __ldcg(work.inputs.scales + place) : 1;
    if (work.tensor_scales[0] != nullptr) scale_ *= *work.tensor_scales[0] * *work.tensor_scales[1];
    assignment_ = work.grouping.is_routed() ? __ldcg(work.grouping.assignments_at + place) : place;
  }

  /// `buffer` has room for a Chunk of tokens, or if `is_whole` for all, as in a cluster. Only `InRounds` may a tile be
  /// larger than it.
  template <bool InRounds>
  __device__ void run(const typename Step::Sums& sums, float sum_scale, float* buffer, bool is_whole) const {
    const int span = InRounds && !is_whole ? Chunk : Step::kHalves * Step::kWidth;
#pragma unroll 1
    for (int first = 0; first < (InRounds ? tile_.count : 1); first += span) {
      const int end = min(first + span, tile_.count);
      int k = first / kMultiplyingWarps;
      Batch batch = load(k, end);
      meet_warpgroups();
      spread(sums, sum_scale, buffer, first, end);
      if (splits_ > 1) {
        meet_cluster();
      } else {
        meet_warpgroups();
      }
#pragma unroll 1
      while (token(k) < end) {
        finish(batch, buffer - first * kSumPitch, k, end);
        if (token(k += kAtOnce) < end) batch = load(k, end);
      }
    }
    if (splits_ > 1) leave_cluster();
  }

 private:
  static constexpr int kAtOnce = Chunk / kMultiplyingWarps;

  struct Batch {
    uint2 residuals[kAtOnce];
  };

  /// This warp's `k`th. Lane k has its scale and its assignment.
  __device__ int token(int k) const { return first_token_ + k * splits_ * kMultiplyingWarps; }

  __device__ Batch load(int k, int end) const {
    const VectorOutput& output = work_.ending.output;
    const auto* first =
        reinterpret_cast<const uint2*>(output.stream + int64_t{tile_.first_place} * rows_.rows + rows_.row);
    Batch batch;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      batch.residuals[i] =
          output.add_to_stream && has_rows_ && token(k + i) < end ? first[token(k + i) * words()] : uint2{};
    }
    return batch;
  }

  /// The lanes' shares of rows in a token.
  __device__ int words() const { return static_cast<unsigned>(rows_.rows) / kRowsEach; }

  __device__ static void spread(const typename Step::Sums& sums, float sum_scale, float* buffer, int first, int end) {
    float* own = buffer + (static_cast<int>(threadIdx.x % 4) * 2 - first) * kSumPitch + threadIdx.x / kWarpLanes * 16 +
                 threadIdx.x % kWarpLanes / 4;
#pragma unroll
    for (int token = 0; token < Step::kHalves * Step::kWidth; token += Chunk) {
      if (token < first || token >= end) continue;
#pragma unroll
      for (int i = 0; i < Chunk / 2; ++i) {
        own[(token + i / 4 * 8 + i % 2) * kSumPitch + i / 2 % 2 * 8] =
            sums[token / Step::kWidth][token % Step::kWidth / 2 + i] * sum_scale;
      }
    }
  }

  /// Few warps run this, so its time is that of its dependent instructions: the tokens go through it side by side.
  __device__ void finish(const Batch& batch, const float* by_token, int k, int end) const {
    const float4* sources[kAtOnce];
    float4 values[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      sources[i] =
          reinterpret_cast<const float4*>(by_token + min(token(k + i), end - 1) * kSumPitch) + threadIdx.x % kWarpLanes;
      values[i] = splits_ > 1 ? float4{} : *sources[i];
    }
    if (splits_ > 1) {
#pragma unroll 1
      for (int split = 0; split < splits_; split += 2) {
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) {
          if (token(k + i) < end)
            values[i] = values[i] + (read_from_block(split, sources[i]) + read_from_block(split + 1, sources[i]));
        }
      }
    }
    const int word = static_cast<unsigned>(rows_.row) / kRowsEach;
    int64_t targets[kAtOnce];
    bool stores[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      values[i] = terms_.apply(values[i], __shfl_sync(kAllLanes, scale_, k + i));
      targets[i] = int64_t{__shfl_sync(kAllLanes, assignment_, k + i)} * words() + word;
      stores[i] = has_rows_ && token(k + i) < end;
    }
    const Ending& ending = work_.ending;
    if (ending.output.values != nullptr) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (stores[i]) reinterpret_cast<float4*>(ending.output.values)[targets[i]] = values[i];
      }
    } else if (ending.output.stream != nullptr) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (stores[i])
          reinterpret_cast<uint2*>(ending.output.stream)[targets[i]] =
              round_four(values[i] + widen_four(batch.residuals[i]));
      }
    } else {
      uint32_t pairs[kAtOnce];
      activate_all(ending.activation, values, pairs);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (stores[i]) reinterpret_cast<uint32_t*>(ending.activations)[targets[i]] = pairs[i];
      }
      if (ending.staged.values != nullptr) stage(pairs, word, k, end);
    }
  }

  template <int Kind = 0>
  __device__ static void activate_all(Activation activation, const float4 (&values)[kAtOnce],
                                      uint32_t (&pairs)[kAtOnce]) {
    if constexpr (Kind < static_cast<int>(Activation::kGeGlu)) {
      if (activation != static_cast<Activation>(Kind)) return activate_all<Kind + 1>(activation, values, pairs);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) pairs[i] = activate_pairs(static_cast<Activation>(Kind), values[i]);
  }

  __device__ void stage(const uint32_t (&pairs)[kAtOnce], int word, int k, int end) const {
    const StagedInputs& staged = work_.ending.staged;
    const int pitch = staged.cols / 2;
    uint32_t* first = static_cast<uint32_t*>(staged.values) + int64_t{tile_.first_place} * pitch;
    const auto store = [&](int at, bool is_padding) {
      if (staged.shuffled_parts > 0) at = staged.shuffled_word(at >> 2, at & 3);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (token(k + i) < end) first[token(k + i) * pitch + at] = is_padding ? 0 : pairs[i];
      }
    };
    if (has_rows_) store(word, false);
    if (word != threadIdx.x % kWarpLanes) return;  // the first tile of rows writes the padding
#pragma unroll 1
    for (int at = words() + word; at < pitch; at += kWarpLanes) store(at, true);
  }

  const Multiplication& work_;
  TokenTile tile_;
  FourRows rows_;
  bool has_rows_;
  int first_token_;
  int splits_;
  RowTerms terms_;
  float scale_;
  int assignment_;
};

#endif

}  // namespace rankbench::cuda
