#include "decode/engine/logit_error.hpp"

#include "decode/blocks/step_check.hpp"

namespace rankbench {
namespace {

Routes routes_of_step(const LogitSample& sample, const Model& model, int64_t step) {
  Routes routes;
  for (int64_t layer = 0; layer < model.layers; ++layer) {
    const auto first = sample.experts.begin() + (step * model.layers + layer) * model.top_k;
    routes.emplace_back(first, first + model.top_k);
  }
  return routes;
}

}  // namespace

LogitSample sample_logits(const Decoder& decoder, const Group& shards, Communicator& communicator,
                          const LogitSample* baseline) {
  const DecodeSpec& spec = decoder.spec();
  LogitSample sample;
  int token = 0;
  for (int step = 0; step < kComparedSteps; ++step) {
    const Routes routes = baseline != nullptr ? routes_of_step(*baseline, spec.model, step) : Routes{};
    const int position = (spec.model.checkpoint ? 0 : spec.context) + step;
    if (!spec.model.checkpoint || step == 0) token = synthetic_token(spec, 0, position);
    if (baseline != nullptr) token = baseline->tokens.at(step);
    sample.tokens.push_back(token);
    decoder.set_input(std::vector(spec.batch, token), position);
    const StepTrace trace = decoder.trace_step(communicator, baseline != nullptr ? &routes : nullptr);
    token = trace.next_tokens.front();
    const std::vector<float> logits = gather_logits(spec, shards, trace);
    sample.logits.insert(sample.logits.end(), logits.begin(), logits.end());
    for (const std::vector<int>& experts : trace.tokens.front().routes()) {
      sample.experts.insert(sample.experts.end(), experts.begin(), experts.end());
    }
  }
  return sample;
}

double logit_error(const LogitSample& sample, const LogitSample& baseline) {
  return relative_distance(widen(sample.logits), widen(baseline.logits));
}

}  // namespace rankbench
