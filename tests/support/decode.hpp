#pragma once

#include "decode/engine/decoder.hpp"
#include "decode/model/source.hpp"

namespace rankbench {

constexpr int kTestSteps = 24;  // past tiny-moe's window

/// How far logits may be apart, as the norm of the difference over the norm. Activations are BF16, so each rounding in
/// a tiny model's sublayers adds about 0.2%, and later layers amplify that.
constexpr double kLogitBound = 0.02;

inline DecodeSpec spec_of(const std::string& model_name, const std::string& arm_name, int context, int batch = 1,
                          int index = 0) {
  const Model model = find_model(model_name);
  const Arm arm = parse_arms(arm_name).front();
  return {model, arm, shard_of(model, arm, index), batch, context, context + kTestSteps, 1};
}

inline Tensor tensor_of(const DecodeSpec& spec, const std::string& name) {
  for (const auto& block : blocks_of(TensorMaker(spec))) {
    for (const Tensor* tensor : block->tensors()) {
      if (tensor->name == name) return *tensor;
    }
  }
  throw std::out_of_range("no block has " + name);
}

/// A decoder whose cache holds the spec's context.
class FilledDecoder : public Decoder {
 public:
  FilledDecoder(Device& device, const DecodeSpec& spec) : Decoder(device, spec) {
    state().fill_with_synthetic_prompts();
  }

  /// One step on the tokens that every test feeds at that position.
  StepTrace forced_step(Communicator& communicator, int step, const Routes* routes = nullptr) const {
    set_synthetic_input(spec().context + step);
    return trace_step(communicator, routes);
  }

  /// Follows its own tokens, one launch at a time and then as a recorded step; true if both give the same tokens and
  /// the same bits.
  bool graph_equals_eager(Communicator& communicator, int steps) const {
    StepTrace eager = forced_step(communicator, 0);
    for (int i = 1; i < steps; ++i) eager = trace_step(communicator);
    const Launch step = record_step(communicator);
    state().fill_with_synthetic_prompts();  // since the steps have overwritten what a ring held
    set_synthetic_input(spec().context);
    for (int i = 0; i < steps; ++i) step();
    StepTrace recorded;
    read_results(recorded);
    return recorded.logits == eager.logits && recorded.next_tokens == eager.next_tokens &&
           recorded.next_positions == std::vector(spec().batch, spec().context + steps);
  }
};

}  // namespace rankbench
