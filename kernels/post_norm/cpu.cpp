// Threads take whole tokens.
#include <cblas.h>

#include <algorithm>
#include <cmath>

#include "kernels/device/cpu.hpp"
#include "kernels/post_norm/post_norm.hpp"

namespace rankbench::cpu {
namespace {

void apply_norm(const AddNormed& op, const Bf16Bits* gain, float* row) {
  const float scale =
      1 / std::sqrt(cblas_sdot(op.hidden, row, 1, row, 1) / static_cast<float>(op.hidden) + op.norm_epsilon);
  for (int i = 0; i < op.hidden; ++i) row[i] *= scale * bf16_to_float(gain[i]);
}

void add_normed(const AddNormed& op, int64_t first) {
  float* term = thread_scratch(int64_t{2} * op.hidden);
  std::transform(op.terms[0] + first, op.terms[0] + first + op.hidden, term, bf16_to_float);
  if (op.terms[1] != nullptr) {
    float* other = term + op.hidden;
    std::transform(op.terms[1] + first, op.terms[1] + first + op.hidden, other, bf16_to_float);
    apply_norm(op, op.term_gains[0], term);
    apply_norm(op, op.term_gains[1], other);
    cblas_saxpy(op.hidden, 1, other, 1, term, 1);
  }
  apply_norm(op, op.gain, term);
  const float scalar = op.scalar != nullptr ? bf16_to_float(*op.scalar) : 1;
  for (int i = 0; i < op.hidden; ++i)
    op.stream[first + i] = float_to_bf16((bf16_to_float(op.stream[first + i]) + term[i]) * scalar);
}

}  // namespace

Launch prepare(Cores cores, const AddNormed& op) {
  return [cores, op] {
    in_parallel(std::min(cores.threads, op.tokens), op.tokens, [&](Range range) {
      for (int64_t token = range.begin; token < range.end; ++token) add_normed(op, token * op.hidden);
    });
  };
}

}  // namespace rankbench::cpu
