#include "kernels/delta_net/reference.hpp"

#include <cmath>

#include "kernels/moe/reference.hpp"

namespace rankbench::reference {
namespace {

using Doubles = std::vector<double>;

Doubles with_length(Doubles head, double length) {
  const double scale = length / std::sqrt(dot(head, head).value + kLengthEpsilon);
  for (double& value : head) value *= scale;
  return head;
}

/// `row` is one token's inputs, and those of the tokens before lie before it.
Doubles advance_head(const DeltaNet& op, const DeltaWeights& weights, const Bf16Bits* row, int head, double* state) {
  const int dim = op.head_dim;
  const auto convolved = [&](int first) {
    Doubles values;
    for (int channel = first; channel < first + dim; ++channel) {
      double sum = 0;
      for (int back = 0; back < kConvTaps; ++back)
        sum +=
            weights.taps[(channel + 1) * kConvTaps - 1 - back] * bf16_to_float(row[channel - back * op.input_pitch()]);
      values.push_back(round_to_bf16(static_cast<float>(sum * sigmoid(sum))));
    }
    return values;
  };
  const Doubles query = with_length(convolved(op.query_at(head)), 1 / std::sqrt(dim));
  const Doubles key = with_length(convolved(op.key_at(head)), 1);
  const double step = bf16_to_float(row[op.step_at(head)]) + weights.step_biases[head];
  const double decay = std::pow(sigmoid(-step), std::exp(weights.log_rates[head]));
  const double strength = sigmoid(bf16_to_float(row[op.strength_at(head)]));
  Doubles miss = convolved(op.value_at(head));
  for (int i = 0; i < dim; ++i) {
    for (int j = 0; j < dim; ++j) miss[j] -= key[i] * (state[i * dim + j] *= decay);
  }
  Doubles out(dim);
  for (int i = 0; i < dim; ++i) {
    for (int j = 0; j < dim; ++j) out[j] += query[i] * (state[i * dim + j] += key[i] * strength * miss[j]);
  }
  out = rms_norm(out, weights.gain, op.norm_epsilon);
  for (int j = 0; j < dim; ++j)
    out[j] = activate(Activation::kSwiGlu, double{bf16_to_float(row[op.gate_at(head) + j])}, out[j]);
  return out;
}

}  // namespace

DeltaMemory DeltaMemory::read(Device& device, const DeltaNet& op, Cursor cursor) {
  std::vector<float> state(int64_t{op.value_heads} * op.head_dim * op.head_dim);
  if (cursor.position > 0) device.copy(state.data(), op.state(cursor.sequence, 0), kF32.row_bytes(std::ssize(state)));
  std::vector<Bf16Bits> ring(int64_t{op.channels()} * kConvTaps);
  device.copy(ring.data(), op.past(cursor.sequence, 0, 0), kBf16.row_bytes(std::ssize(ring)));
  DeltaMemory memory{{state.begin(), state.end()}};
  for (int position = cursor.position + 1 - kConvTaps; position < cursor.position; ++position) {
    for (int channel = 0; channel < op.channels(); ++channel)
      memory.history.push_back(position >= 0 ? bf16_to_float(ring[channel * kConvTaps + position % kConvTaps]) : 0);
  }
  return memory;
}

Doubles advance(Device& device, const DeltaNet& op, const DeltaWeights& weights, int64_t first_token, int count,
                DeltaMemory& memory) {
  const int64_t pitch = op.input_pitch();
  const auto place_of = [&](int64_t i) { return i / op.channels() * pitch + i % op.channels(); };
  std::vector<Bf16Bits> rows((kConvTaps - 1 + count) * pitch);
  for (int64_t i = 0; i < std::ssize(memory.history); ++i)
    rows[place_of(i)] = float_to_bf16(static_cast<float>(memory.history[i]));
  Bf16Bits* first = &rows[(kConvTaps - 1) * pitch];
  device.copy(first, op.input(first_token), kBf16.row_bytes(count * pitch));
  for (int64_t i = 0; i < std::ssize(memory.history); ++i)
    memory.history[i] = bf16_to_float(rows[count * pitch + place_of(i)]);

  Doubles out(int64_t{op.value_heads} * op.head_dim);
#pragma omp parallel for
  for (int head = 0; head < op.value_heads; ++head) {
    const int64_t start = int64_t{head} * op.head_dim;
    for (int index = 0; index < count; ++index)
      std::ranges::copy(advance_head(op, weights, first + index * pitch, head, &memory.state[start * op.head_dim]),
                        &out[start]);
  }
  return out;
}

}  // namespace rankbench::reference
