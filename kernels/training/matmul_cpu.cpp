// OpenBLAS multiplies f32 only, so both operands are widened first, and that is part of the timed work. Each thread
// then takes a stretch of the output's columns.
#include <cblas.h>

#include <algorithm>

#include "core/errors.hpp"
#include "kernels/cpu/prepare.hpp"
#include "kernels/cpu/threads.hpp"
#include "kernels/training/matmul.hpp"
#include "kernels/training/widen_cpu.hpp"

namespace rankbench::cpu {
namespace {

int line_length(const ScaledTensor& tensor) { return tensor.transposed ? tensor.rows : tensor.cols; }

void widen(int threads, const ScaledTensor& tensor, float* values) {
  in_parallel(threads, tensor.transposed ? tensor.cols : tensor.rows, [&](Range lines) {
    for (int64_t line = lines.begin; line < lines.end; ++line)
      widen_line(tensor, static_cast<int>(line), values + line * line_length(tensor));
  });
}

void multiply(int threads, const Matmul& op) {
  const int64_t m = op.left.rows;
  const int64_t n = op.right.rows;
  const int k = op.left.cols;
  float* left = thread_scratch((m + n) * k + (op.wide_out != nullptr ? 0 : m * n));
  float* right = left + m * k;
  float* products = op.wide_out != nullptr ? op.wide_out : right + n * k;
  widen(threads, op.left, left);
  widen(threads, op.right, right);
  in_parallel(threads, n, [&](Range cols) {
    if (cols.begin == cols.end) return;
    cblas_sgemm(CblasRowMajor, op.left.transposed ? CblasTrans : CblasNoTrans,
                op.right.transposed ? CblasNoTrans : CblasTrans, op.left.rows, static_cast<int>(cols.end - cols.begin),
                k, 1, left, line_length(op.left), right + cols.begin * (op.right.transposed ? 1 : k),
                line_length(op.right), 0, products + cols.begin, op.right.rows);
    if (op.wide_out != nullptr) return;
    for (int64_t start = 0; start < m * n; start += n) {
      for (int64_t i = start + cols.begin; i < start + cols.end; ++i) {
        op.out[i] = float_to_bf16(products[i] + (op.addend != nullptr ? bf16_to_float(op.addend[i]) : 0));
      }
    }
  });
}

}  // namespace

Launch prepare(Cores cores, const Matmul& op) {
  return [cores, op] {
    openblas_set_num_threads(1);  // the threads are ours, sized from the affinity mask
    multiply(cores.threads, op);
  };
}

MatmulOffer prepare(Cores /*cores*/, const MatmulQuery& /*query*/) { return {0, "accepted", 1}; }

Launch prepare(Cores cores, const GroupedMatmul& op) {
  if (op.schedule != Schedule::kLoop) throw Unsupported("a CPU takes one group after another");
  std::vector<Launch> launches(op.groups.size());
  std::ranges::transform(op.groups, launches.begin(), [&](const Matmul& group) { return prepare(cores, group); });
  return in_sequence(std::move(launches));
}

}  // namespace rankbench::cpu
