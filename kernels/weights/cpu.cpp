// Making, moving and widening weights on a CPU. Each thread takes a contiguous range of rows.
#include <cblas.h>

#include "kernels/device/cpu.hpp"
#include "kernels/memory/memory.hpp"
#include "kernels/weights/quantise.hpp"

namespace rankbench::cpu {

Launch prepare(Cores cores, const Synthesize& op) {
  return op.format.visit([&]<class F>(F) -> Launch {
    return [cores, op] {
      in_parallel(cores.threads, op.rows, [&](Range rows) {
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          auto* blocks = static_cast<typename F::Block*>(op.blocks) + row * (op.cols / F::kBlockCols);
          const bool scaled = op.row_scales != nullptr;
          const float scale = synthesize_row<F>(op.source, op.first_window_row + row, op.cols, scaled, blocks);
          if (scaled) op.row_scales[row] = scale;
        }
      });
    };
  });
}

Launch prepare(Cores cores, const Pack& op) {
  const int64_t row_bytes = op.matrix.format.row_bytes(op.matrix.cols);
  void* first_row = static_cast<uint8_t*>(op.matrix.data) + op.first_row * row_bytes;
  return prepare(cores, Transfer{op.blocks, first_row, op.rows * row_bytes});
}

Launch prepare(Cores cores, const Quantise& op) {
  return [cores, op] {
    const WeightPart& part = op.part;
    const int64_t row_bytes = op.into.format.row_bytes(op.into.cols);
    in_parallel(cores.threads, part.rows, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t place = part.first_row + row * part.row_step;
        const float scale =
            quantise_row(op.into.format, part, row, static_cast<uint8_t*>(op.into.data) + place * row_bytes);
        if (op.into.row_scales != nullptr) op.into.row_scales[place] = scale;
      }
    });
  };
}

Launch prepare(Cores cores, const Unpack& op) {
  const Format format = op.matrix.format;
  return [cores, op, widen = cores.kernels->of_format(format).widen, row_bytes = format.row_bytes(op.matrix.cols)] {
    const Weights& matrix = op.matrix;
    in_parallel(cores.threads, matrix.rows, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        float* values = static_cast<float*>(op.out) + row * matrix.cols;
        widen(static_cast<const uint8_t*>(matrix.data) + row * row_bytes, values, matrix.cols);
        if (matrix.row_scales != nullptr) cblas_sscal(matrix.cols, matrix.row_scales[row], values, 1);
      }
    });
  };
}

}  // namespace rankbench::cpu
