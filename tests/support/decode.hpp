#pragma once

#include "decode/decoder.hpp"

namespace rankbench {

constexpr int kTestSteps = 24;  // past tiny-moe's window

/// How far logits may be apart, as the norm of the difference over the norm. The residual stream is BF16, so each of a
/// tiny model's eight sublayers adds about 0.2% for each rounding, and later layers amplify that.
constexpr double kLogitBound = 0.02;

/// Rounding can reorder router logits that are this close.
constexpr double kTieMargin = 0.05;

inline DecodeSpec tiny_spec(const std::string& name, Format precision, int context, int degree = 1, int index = 0) {
  const Model& model = find_model(name);
  return {model, precision, shard_of(model, degree, index), context, context + kTestSteps, 1};
}

/// One step on the token that every test feeds at that position.
inline StepTrace forced_step(Decoder& decoder, Communicator& communicator, int step, const Routes* routes = nullptr) {
  const int position = decoder.spec().context + step;
  decoder.set_state({synthetic_token(decoder.spec(), position), position});
  return decoder.trace_step(communicator, routes);
}

/// Lets the decoder follow its own tokens, one launch at a time and then as a recorded step; true if both give the same
/// tokens and the same bits.
inline bool graph_equals_eager(Decoder& decoder, Communicator& communicator, int steps) {
  const DecodeState start{3, decoder.spec().context};
  decoder.set_state(start);
  std::vector<StepTrace> eager(steps);
  for (StepTrace& trace : eager) trace = decoder.trace_step(communicator);
  const Launch step = decoder.record_step(communicator);
  decoder.set_state(start);
  for (int i = 0; i < steps; ++i) step();
  return decoder.logits().download() == eager.back().logits && decoder.state().token == eager.back().after.token &&
         decoder.state().position == start.position + steps;
}

}  // namespace rankbench
