// Decode attention. Threads take whole query heads.
#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/prepare.hpp"
#include "kernels/cpu/threads.hpp"

namespace rankbench::cpu {
namespace {

struct HeadScratch {
  std::vector<float> query;
  std::vector<float> value;
  std::vector<float> scores;  // by position
};

void append_to_cache(const Attention& op, int position) {
  for (int64_t head = 0; head < op.kv_heads; ++head) {
    const float* key = op.qkv + (op.heads + head) * op.head_dim;
    const float* value = key + int64_t{op.kv_heads} * op.head_dim;
    const int64_t slot = (head * op.capacity + position) * op.head_dim;
    for (int i = 0; i < op.head_dim; ++i) {
      op.keys[slot + i] = float_to_bf16(op.rotated(key, i, position));
      op.values[slot + i] = float_to_bf16(value[i]);
    }
  }
}

void attend(const Attention& op, FormatKernels bf16, int64_t head, int position, HeadScratch& scratch) {
  const int dim = op.head_dim;
  const int64_t cache = head / (op.heads / op.kv_heads) * op.capacity * dim;
  const int64_t first = op.first_visible(position);
  const float scale = 1 / std::sqrt(static_cast<float>(dim));
  for (int i = 0; i < dim; ++i) scratch.query[i] = op.rotated(op.qkv + head * dim, i, position) * scale;

  const float sink = op.sinks != nullptr ? bf16_to_float(op.sinks[head]) : -INFINITY;
  float largest = sink;
  for (int64_t seen = first; seen <= position; ++seen) {
    scratch.scores[seen] = bf16.dot(op.keys + cache + seen * dim, scratch.query.data(), dim);
    largest = std::max(largest, scratch.scores[seen]);
  }

  float* out = op.out + head * dim;
  const float* value = scratch.value.data();
  std::fill_n(out, dim, 0.0F);
  float total = std::exp(sink - largest);
  for (int64_t seen = first; seen <= position; ++seen) {
    const float weight = std::exp(scratch.scores[seen] - largest);
    total += weight;
    bf16.widen(op.values + cache + seen * dim, scratch.value.data(), dim);
#pragma omp simd
    for (int i = 0; i < dim; ++i) out[i] += weight * value[i];
  }
  for (int i = 0; i < dim; ++i) out[i] /= total;
}

}  // namespace

Launch prepare(Cores cores, const Attention& op) {
  const std::vector<float> one_head(op.head_dim);
  std::vector<HeadScratch> scratch(cores.threads, {one_head, one_head, std::vector<float>(op.capacity)});
  return [cores, op, scratch, bf16 = cores.kernels->of_format(kBf16)]() mutable {
    const int position = op.state->position;
    append_to_cache(op, position);
    in_parallel(cores.threads, op.heads, [&](Range heads) {
      for (int64_t head = heads.begin; head < heads.end; ++head) attend(op, bf16, head, position, scratch[heads.part]);
    });
  };
}

}  // namespace rankbench::cpu
