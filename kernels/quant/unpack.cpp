// Each thread widens a contiguous range of rows. Limited by its stores.
#include "kernels/quant/unpack.hpp"

#include <cblas.h>

#include "kernels/cpu/prepare.hpp"
#include "kernels/cpu/threads.hpp"

namespace rankbench::cpu {

Launch prepare(Cores cores, const Unpack& op) {
  openblas_set_num_threads(1);
  const Format format = op.matrix.format;
  return [cores, op, widen = cores.kernels->of_format(format).widen, row_bytes = format.row_bytes(op.matrix.cols)] {
    const MatrixView& matrix = op.matrix;
    in_parallel(cores.threads, matrix.rows, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        float* values = static_cast<float*>(op.out) + row * matrix.cols;
        widen(static_cast<const uint8_t*>(matrix.packed) + row * row_bytes, values, matrix.cols);
        if (matrix.row_scales != nullptr) cblas_sscal(matrix.cols, matrix.row_scales[row], values, 1);
      }
    });
  };
}

}  // namespace rankbench::cpu
