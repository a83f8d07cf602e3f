// Each thread takes one contiguous part. SwiGLU is limited by its exponentials, and the rest by memory.
#include "kernels/cpu/prepare.hpp"
#include "kernels/cpu/threads.hpp"
#include "kernels/training/step_math.hpp"

namespace rankbench::cpu {

Launch prepare(Cores cores, const SwiGlu& op) {
  return [cores, op] {
    in_parallel(cores.threads, op.rows, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const Bf16Bits* gates = op.gate_up + 2 * row * op.cols;
        for (int col = 0; col < op.cols; ++col) {
          op.out[row * op.cols + col] =
              float_to_bf16(swiglu_of(bf16_to_float(gates[col]), bf16_to_float(gates[op.cols + col])));
        }
      }
    });
  };
}

Launch prepare(Cores cores, const SwiGluBackward& op) {
  return [cores, op] {
    in_parallel(cores.threads, op.rows, [&](Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const Bf16Bits* gates = op.gate_up + 2 * row * op.cols;
        Bf16Bits* gradients = op.gate_up_gradient + 2 * row * op.cols;
        for (int col = 0; col < op.cols; ++col) {
          const SwiGluSlopes slopes = swiglu_slopes(bf16_to_float(gates[col]), bf16_to_float(gates[op.cols + col]));
          const float above = bf16_to_float(op.out_gradient[row * op.cols + col]);
          gradients[col] = float_to_bf16(above * slopes.gate);
          gradients[op.cols + col] = float_to_bf16(above * slopes.up);
        }
      }
    });
  };
}

Launch prepare(Cores cores, const SquaredError& op) {
  return [cores, op, share = 1 / static_cast<float>(op.count)] {
    in_parallel(cores.threads, kLossParts, [&](Range parts) {
      for (int64_t part = parts.begin; part < parts.end; ++part) {
        double sum = 0;
        for (int64_t i = op.count * part / kLossParts; i < op.count * (part + 1) / kLossParts; ++i) {
          const float error = bf16_to_float(op.outputs[i]) - bf16_to_float(op.targets[i]);
          sum += error * error;
          op.gradient[i] = float_to_bf16(2 * share * error);
        }
        op.loss_parts[part] = static_cast<float>(sum) * share;
      }
    });
  };
}

Launch prepare(Cores cores, const AdamW& op) {
  return [cores, op] {
    *op.clock = next_tick(*op.clock, op.settings);
    in_parallel(cores.threads, op.count, [&op](Range part) {
      // Copies, which the stores below cannot alias.
      const AdamW own = op;
      const AdamClock clock = *op.clock;
      for (int64_t i = part.begin; i < part.end; ++i) {
        float first = own.first_moments[i];
        float second = own.second_moments[i];
        float weight = own.master[i];
        adam_update(own.settings, clock, own.gradients[i] * own.gradient_scale, first, second, weight);
        own.first_moments[i] = first;
        own.second_moments[i] = second;
        own.master[i] = weight;
        own.weights[i] = float_to_bf16(weight);
      }
    });
  };
}

}  // namespace rankbench::cpu
