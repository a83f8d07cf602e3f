// GEMM through OpenBLAS, which multiplies f32 only: each thread widens a panel of weights at a time, and that is part
// of the timed work.
#include <cblas.h>

#include <algorithm>
#include <memory>

#include "kernels/cpu/prepare.hpp"
#include "kernels/cpu/threads.hpp"

namespace rankbench::cpu {
namespace {

class PanelGemm {
 public:
  PanelGemm(Cores cores, const Gemm& op)
      : op_(op),
        threads_(cores.threads),
        widen_(cores.kernels->of_format(op.format).widen),
        row_bytes_(op.format.row_bytes(op.k)),
        // A thin panel stays in cache for one token; many tokens need a wide one, since OpenBLAS repacks them for each.
        panel_rows_(op.m == 1 ? 16 : 256),
        input_(int64_t{op.m} * op.k),
        panels_(threads_, std::vector<float>(panel_rows_ * op.k)),
        products_(threads_, std::vector<float>(panel_rows_ * op.m)) {}

  void run() {
    in_parallel(threads_, op_.m, [&](Range rows) { widen_rows(op_.input, rows, &input_[rows.begin * op_.k]); });
    in_parallel(threads_, op_.n, [&](Range rows) {
      for (int64_t first = rows.begin; first < rows.end; first += panel_rows_) {
        multiply_panel({first, std::min(first + panel_rows_, rows.end), rows.part});
      }
    });
  }

 private:
  void widen_rows(const void* matrix, Range rows, float* values) const {
    for (int64_t row = rows.begin; row < rows.end; ++row, values += op_.k) {
      widen_(static_cast<const uint8_t*>(matrix) + row * row_bytes_, values, op_.k);
    }
  }

  void multiply_panel(Range rows) {
    const auto count = static_cast<int>(rows.end - rows.begin);
    float* panel = panels_[rows.part].data();
    float* product = products_[rows.part].data();
    widen_rows(op_.weights, rows, panel);
    const float scale = op_.format == kFp8 ? *op_.input_scale * *op_.weight_scale : 1;
    if (op_.m == 1) {
      cblas_sgemv(CblasRowMajor, CblasNoTrans, count, op_.k, scale, panel, op_.k, input_.data(), 1, 0, product, 1);
    } else {
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, op_.m, count, op_.k, scale, input_.data(), op_.k, panel,
                  op_.k, 0, product, count);
    }
    for (int64_t token = 0; token < op_.m; ++token, product += count) {
      std::transform(product, product + count, op_.out + token * op_.n + rows.begin, float_to_bf16);
    }
  }

  Gemm op_;
  int threads_;
  WidenRow widen_;
  int64_t row_bytes_;
  int64_t panel_rows_;
  std::vector<float> input_;
  std::vector<std::vector<float>> panels_;  // one a thread
  std::vector<std::vector<float>> products_;
};

}  // namespace

Launch prepare(Cores cores, const Gemm& op) {
  openblas_set_num_threads(1);  // the threads are ours, sized from the affinity mask
  return [gemm = std::make_shared<PanelGemm>(cores, op)] { gemm->run(); };
}

}  // namespace rankbench::cpu
