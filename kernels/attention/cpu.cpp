// Attention, for one position or a prompt. Threads take whole KV heads of whole sequences, and multiply through
// OpenBLAS, which takes f32: the cache is widened a tile at a time, so that only its own bytes come from memory.
#include <cblas.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/attention/attention.hpp"
#include "kernels/device/cpu.hpp"
#include "kernels/moe/moe.hpp"

namespace rankbench::cpu {
namespace {

constexpr int kPositionsAtOnce = 32;  // bounds the scores that are held, so that memory is linear in the context
constexpr int kTileFloats = 16384;
constexpr float kLeastPower = -60;  // no weight at all, yet far from subnormals, which are slow

/// Within 3 ulp for powers from kLeastPower to 0. Unlike std::exp, it can be vectorised.
inline float softmax_exp(float power) {
  constexpr float kRounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  const float placed = power * std::numbers::log2e_v<float> + kRounder;
  const float twos = placed - kRounder;
  const float rest =
      power - twos * 0x1.62e4p-1F - twos * 0x1.7f7d1cp-20F;  // ln 2, the first part short enough to be exact
  float sum = 1.0F / 720;
  sum = sum * rest + 1.0F / 120;
  sum = sum * rest + 1.0F / 24;
  sum = sum * rest + 1.0F / 6;
  sum = sum * rest + 0.5F;
  return ((sum * rest + 1) * rest + 1) * bits_as<float>((bits_as<uint32_t>(placed) + 127) << 23);
}

/// One thread's work on one KV head at a time.
class HeadAttention {
 public:
  HeadAttention(Cores cores, const Attention& op)
      : op_(op),
        widen_(cores.kernels->of_format(op.keys.in_fp8 ? kFp8 : kBf16).widen),
        group_(op.heads / op.kv_heads),
        dim_(op.head_dim),
        tile_positions_(ceil_div(kTileFloats, dim_)) {
    // For the whole capacity, so that later positions need no more.
    const int positions = std::min(kPositionsAtOnce, op.pass.positions);
    const int64_t rows = int64_t{positions} * group_;
    tile_ = thread_scratch((tile_positions_ + 2 * positions) * dim_ + rows * (dim_ + op.slots() + positions));
    new_keys_ = tile_ + tile_positions_ * dim_;
    new_values_ = new_keys_ + positions * dim_;
    queries_ = new_values_ + positions * dim_;
    scores_ = queries_ + rows * dim_;
  }

  /// New positions go into the cache only after they have attended, since in a ring they replace ones that they see.
  void run(int sequence, int kv_head) {
    const Cursor cursor = op_.cursors[sequence];
    for (int done = 0; done < op_.pass.positions; done += kPositionsAtOnce) {
      const Stretch stretch{cursor.sequence, kv_head, int64_t{sequence} * op_.pass.positions + done,
                            cursor.position + done, std::min(kPositionsAtOnce, op_.pass.positions - done)};
      encode(stretch);
      attend(stretch);
      for (int index = 0; index < stretch.count; ++index) {
        const int64_t slot = op_.cache_offset(cursor.sequence, kv_head, stretch.position + index);
        for (int i = 0; i < dim_; ++i) {
          op_.keys.store(slot + i, new_keys_[index * dim_ + i]);
          op_.values.store(slot + i, new_values_[index * dim_ + i]);
        }
      }
    }
  }

 private:
  /// New positions of one KV head.
  struct Stretch {
    int sequence;  // in the cache
    int kv_head;
    int64_t token;
    int position;
    int count;
  };

  void encode(const Stretch& stretch) const {
    for (int index = 0; index < stretch.count; ++index) {
      float* key = new_keys_ + index * dim_;
      turn(op_.head_input(stretch.token + index, op_.heads + stretch.kv_head), op_.key_gain, stretch.position + index,
           1, key);
      float* value = new_values_ + index * dim_;
      const float scale = load(op_.head_input(stretch.token + index, op_.first_value() + stretch.kv_head), value);
      for (int i = 0; i < dim_; ++i) {
        key[i] = op_.keys.encode(key[i]);
        value[i] = op_.values.encode(op_.norms_values ? round_to_bf16(value[i] * scale) : value[i]);
      }
    }
  }

  /// Returns the inverse of the head's root mean square.
  float load(const Bf16Bits* input, float* head) const {
    std::transform(input, input + dim_, head, bf16_to_float);
    return 1 / std::sqrt(cblas_sdot(dim_, head, 1, head, 1) / static_cast<float>(dim_) + op_.norm_epsilon);
  }

  void turn(const Bf16Bits* input, const Bf16Bits* gain, int position, float factor, float* head) const {
    const float* angles = op_.rotation + int64_t{position} * dim_;
    const float scale = load(input, head);
    const auto normed = [&](int i) {
      return factor * (gain != nullptr ? head[i] * (scale * bf16_to_float(gain[i])) : head[i]);
    };
    for (int i = 0, j = dim_ / 2; j < dim_; ++i, ++j) {
      const float first = normed(i);
      const float second = normed(j);
      head[i] = round_to_bf16(first * angles[i] - second * angles[j]);
      head[j] = round_to_bf16(second * angles[i] + first * angles[j]);
    }
  }

  /// Turns the scores from `first` up to `end` into weights, and clears the others.
  static void weigh(float* scores, int count, int first, int end, float sink) {
    float largest = sink;
#pragma omp simd reduction(max : largest)
    for (int i = first; i < end; ++i) largest = largest > scores[i] ? largest : scores[i];
      // A loop of its own, or the compiler makes a branch of it and vectorises neither.
#pragma omp simd
    for (int i = first; i < end; ++i) {
      const float power = scores[i] - largest;
      scores[i] = power < kLeastPower ? kLeastPower : power;
    }
    float total = std::exp(sink - largest);
#pragma omp simd reduction(+ : total)
    for (int i = first; i < end; ++i) {
      scores[i] = softmax_exp(scores[i]);
      total += scores[i];
    }
    cblas_sscal(end - first, 1 / total, scores + first, 1);
    std::fill(scores, scores + first, 0.0F);
    std::fill(scores + end, scores + count, 0.0F);
  }

  /// Calls `use(codes, start, count)` with all that the stretch sees, in order, its own positions last.
  template <class Use>
  void in_tiles(const KvCache& cache, const float* added, const Stretch& stretch, const Use& use) const {
    const int first = op_.first_visible(stretch.position);
    for (int position = first; position < stretch.position;) {
      const int count = std::min({tile_positions_, stretch.position - position, op_.slots() - position % op_.slots()});
      const int64_t offset = op_.cache_offset(stretch.sequence, stretch.kv_head, position);
      widen_(static_cast<const uint8_t*>(cache.codes) + offset * cache.code_bytes(), tile_, count * dim_);
      use(tile_, position - first, count);
      position += count;
    }
    use(added, stretch.position - first, stretch.count);
  }

  /// The rows of queries and scores are [position][head of the group].
  void attend(const Stretch& stretch) {
    const int rows = stretch.count * group_;
    const int first_head = stretch.kv_head * group_;
    const int first = op_.first_visible(stretch.position);
    const int seen = stretch.position + stretch.count - first;
    for (int row = 0; row < rows; ++row) {
      const int position = stretch.position + row / group_;
      turn(op_.head_input(stretch.token + row / group_, first_head + row % group_), op_.query_gain, position,
           op_.query_scale.at(position), &queries_[row * dim_]);
    }
    in_tiles(op_.keys, new_keys_, stretch, [&](const float* keys, int start, int count) {
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, rows, count, dim_,
                  op_.keys.scale / std::sqrt(static_cast<float>(dim_)), queries_, dim_, keys, dim_, 0, scores_ + start,
                  seen);
    });
    for (int row = 0; row < rows; ++row) {
      const int own = stretch.position + row / group_;
      const float sink = op_.sinks != nullptr ? bf16_to_float(op_.sinks[first_head + row % group_]) : -INFINITY;
      weigh(&scores_[int64_t{row} * seen], seen, op_.first_visible(own) - first, own + 1 - first, sink);
    }
    float* sums = queries_;
    in_tiles(op_.values, new_values_, stretch, [&](const float* values, int start, int count) {
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, rows, dim_, count, op_.values.scale, scores_ + start, seen,
                  values, dim_, start > 0 ? 1 : 0, sums, dim_);
    });
    for (int index = 0; index < stretch.count; ++index, sums += group_ * dim_) {
      const Bf16Bits* gates = op_.head_input(stretch.token + index, op_.first_gate() + first_head);
      for (int i = 0; op_.has_gates && i < group_ * dim_; ++i) sums[i] = gated<true>(sums[i], bf16_to_float(gates[i]));
      std::transform(sums, sums + group_ * dim_, op_.out + ((stretch.token + index) * op_.heads + first_head) * dim_,
                     float_to_bf16);
    }
  }

  const Attention& op_;
  WidenRow widen_;
  int group_;
  int dim_;
  int tile_positions_;
  float* tile_;
  float* new_keys_;
  float* new_values_;
  float* queries_;
  float* scores_;
};

}  // namespace

Launch prepare(Cores cores, const Attention& op) {
  return [cores, op] {
    const int heads = op.pass.sequences * op.kv_heads;
    in_parallel(std::min(cores.threads, heads), heads, [&](Range range) {
      HeadAttention attention(cores, op);
      for (auto i = static_cast<int>(range.begin); i < range.end; ++i) attention.run(i / op.kv_heads, i % op.kv_heads);
    });
  };
}

}  // namespace rankbench::cpu
