#include "decode/engine/generator.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "decode/blocks/step_check.hpp"

namespace rankbench {

DecodeSpec generation_spec(const Model& model, const Arm& arm, int shard, int prompt_tokens, int most_tokens) {
  return {model, arm, shard_of(model, arm, shard), 1, prompt_tokens, prompt_tokens + most_tokens};
}

Generator::Generator(Device& device, DecodeSpec spec, std::shared_ptr<const ShardWeights> weights,
                     const std::vector<int32_t>& prompt)
    : decoder_(device, std::move(spec), std::move(weights)),
      prefill_(decoder_, prompt),
      rendezvous_(device, std::vector{0.0F}) {}

Check Generator::check(const Group& shards, const Communicators& communicators) const {
  const Check prompt = check_step(decoder_.state(), shards, prefill_.trace(communicators.prompt));
  const Check step = check_step(decoder_.state(), shards, decoder_.trace_step(communicators.step));
  return prompt.passed() ? step : prompt;
}

Generation Generator::run(const Communicators& communicators, const std::vector<int32_t>& stop_tokens) const {
  using Clock = std::chrono::steady_clock;
  Device& device = decoder_.state().device;
  const Launch read_prompt = prefill_.run(communicators.prompt);
  const Launch step = decoder_.record_step(communicators.step);
  // A GPU loads kernels, and plans a long prompt's expert GEMMs, when it first meets their shapes.
  if (device.info().is_gpu()) in_sequence({read_prompt, step})();

  Generation generation;
  const auto take_token = [&](const Launch& launch) {
    launch();
    generation.tokens.push_back(decoder_.next_tokens().download().front());
    generation.stopped = std::ranges::find(stop_tokens, generation.tokens.back()) != stop_tokens.end();
  };
  // So that no shard's time includes waiting for another to get ready.
  const Launch meet = communicators.prompt.all_reduce(rendezvous_.data(), rendezvous_.data(), 1, kF32);
  meet();
  device.synchronize();

  const Clock::time_point start = Clock::now();
  take_token(read_prompt);
  const Clock::time_point first = Clock::now();
  const int most_tokens = decoder_.spec().capacity - decoder_.spec().context;
  while (!generation.stopped && std::ssize(generation.tokens) < most_tokens) take_token(step);
  generation.later_seconds = std::chrono::duration<double>(Clock::now() - first).count();
  generation.first_token_seconds = std::chrono::duration<double>(first - start).count();

  const std::vector<float> logits = decoder_.logits().download();
  generation.finite = std::all_of(logits.begin(), logits.end(), [](float logit) { return std::isfinite(logit); });
  return generation;
}

}  // namespace rankbench
