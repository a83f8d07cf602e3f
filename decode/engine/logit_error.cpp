#include "decode/engine/logit_error.hpp"

#include "decode/blocks/step_check.hpp"

namespace rankbench {

LogitSample sample_logits(const Decoder& decoder, const Group& shards, Communicator& communicator,
                          const LogitSample* baseline) {
  const DecodeSpec& spec = decoder.spec();
  LogitSample sample;
  int token = 0;
  decoder.state().rewind();
  for (int step = 0; step < kComparedSteps; ++step) {
    Routes routes;
    if (baseline != nullptr) {
      const int64_t count = std::ssize(baseline->experts) / kComparedSteps;
      routes.assign(baseline->experts.begin() + step * count, baseline->experts.begin() + (step + 1) * count);
    }
    const int position = (spec.model.checkpoint ? 0 : spec.context) + step;
    if (!spec.model.checkpoint || step == 0) token = synthetic_token(spec, 0, position);
    if (baseline != nullptr) token = baseline->tokens.at(step);
    sample.tokens.push_back(token);
    decoder.set_input(std::vector(spec.batch, token), position);
    const StepTrace trace = decoder.trace_step(communicator, baseline != nullptr ? &routes : nullptr);
    token = trace.next_tokens.front();
    const std::vector<float> logits = gather_logits(spec, shards, trace);
    sample.logits.insert(sample.logits.end(), logits.begin(), logits.end());
    std::ranges::copy(trace.tokens.front().routes(), std::back_inserter(sample.experts));
  }
  return sample;
}

double logit_error(const LogitSample& sample, const LogitSample& baseline) {
  return relative_distance(widen(sample.logits), widen(baseline.logits));
}

}  // namespace rankbench
