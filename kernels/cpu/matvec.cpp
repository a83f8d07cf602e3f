// Matvec and the gated MLP. Each thread takes a contiguous range of output rows.
#include <vector>

#include "kernels/cpu/prepare.hpp"
#include "kernels/cpu/threads.hpp"

namespace rankbench::cpu {
namespace {

/// A Linear with its kernel and strides looked up.
class RowProducts {
 public:
  RowProducts(Cores cores, const Linear& linear)
      : linear_(linear),
        dot_(cores.kernels->of_format(linear.matrix.format).dot),
        row_bytes_(linear.matrix.format.row_bytes(linear.matrix.cols)) {}

  float operator()(int64_t row, const float* inputs) const {
    const MatrixView& matrix = linear_.matrix;
    float value = dot_(static_cast<const uint8_t*>(matrix.packed) + row * row_bytes_, inputs, matrix.cols);
    if (matrix.row_scales != nullptr) value *= matrix.row_scales[row];
    return linear_.bias != nullptr ? value + bf16_to_float(linear_.bias[row]) : value;
  }

 private:
  Linear linear_;
  DotRow dot_;
  int64_t row_bytes_;
};

int64_t expert_in(const Routing& routing, int64_t slot) { return routing.ids != nullptr ? routing.ids[slot] : 0; }

void run_gate_up(int threads, const GatedMlp& op, const RowProducts& gate_up, const float* inputs) {
  const int64_t width = op.down.matrix.cols;
  in_parallel(threads, op.routing.top_k * width, [&](Range outputs) {
    for (int64_t i = outputs.begin; i < outputs.end; ++i) {
      const int64_t row = 2 * (expert_in(op.routing, i / width) * width + i % width);
      const float gate = gate_up(row, inputs);
      op.activations[i] = activate(op.activation, gate, gate_up(row + 1, inputs));
    }
  });
}

/// Expert by expert, so that each thread reads its weights in order.
void run_down(int threads, const GatedMlp& op, const RowProducts& down, std::vector<float>& sums) {
  const int64_t hidden = std::ssize(sums);
  in_parallel(threads, hidden, [&](Range rows) {
    std::fill(sums.begin() + rows.begin, sums.begin() + rows.end, 0.0F);
    for (int64_t slot = 0; slot < op.routing.top_k; ++slot) {
      const float weight = op.routing.ids != nullptr ? op.routing.weights[slot] : 1;
      const int64_t first_row = expert_in(op.routing, slot) * hidden;
      const float* inputs = op.activations + slot * op.down.matrix.cols;
      for (int64_t row = rows.begin; row < rows.end; ++row) sums[row] += weight * down(first_row + row, inputs);
    }
    for (int64_t row = rows.begin; row < rows.end; ++row) op.output[row] = sums[row];
  });
}

}  // namespace

Launch prepare(Cores cores, const Matvec& op) {
  return [cores, op, products = RowProducts(cores, op.linear)] {
    const MatrixView& matrix = op.linear.matrix;
    in_parallel(cores.threads, op.linear.matrix.rows, [&](Range rows) {
      // Tokens innermost: after the first, a row comes from the nearest cache.
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        for (int64_t token = 0; token < op.tokens; ++token) {
          op.output[token * matrix.rows + row] = products(row, op.input + token * matrix.cols);
        }
      }
    });
  };
}

Launch prepare(Cores cores, const GatedMlp& op) {
  std::vector<float> sums(op.down.matrix.rows / op.routing.experts);
  const RowProducts gate_up(cores, op.gate_up);
  const RowProducts down(cores, op.down);
  return [cores, op, sums, gate_up, down]() mutable {
    if (op.stages != MlpStages::kDown) run_gate_up(cores.threads, op, gate_up, op.input);
    if (op.stages != MlpStages::kGateUp) run_down(cores.threads, op, down, sums);
  };
}

}  // namespace rankbench::cpu
