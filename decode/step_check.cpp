#include "decode/step_check.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "decode/reference_model.hpp"

namespace rankbench {
namespace {

constexpr int kSampledLogits = 256;
constexpr double kRouterTieMargin = 1e-4;  // from equal inputs, f32 logits are this close to fp64

void compare_layer(ReferenceModel& reference, const DecodeSpec& spec, int layer, const StepTrace& trace,
                   Comparison& comparison) {
  const LayerTrace& seen = trace.layers[layer];
  const auto named = [&](const char* what) { return fmt::format("layer {}'s {}", layer, what); };
  const std::vector<double> attended = reference.attend(layer, seen.input, trace.before.position);
  const size_t own_heads = seen.attended.size();
  comparison.add_vector(named("attention"), seen.attended,
                        std::span(attended).subspan(spec.shard.index * own_heads, own_heads));
  comparison.add_vector(named("stream after attention"), seen.after_attention,
                        reference.add_attention(layer, seen.input, attended));
  if (spec.model.has_experts()) {
    const bool routed = reference::is_top_k(trace.routes[layer], reference.router_logits(layer, seen.after_attention),
                                            kRouterTieMargin);
    comparison.require(routed, named("router chose the wrong experts"));
    if (!routed) return;
  }
  comparison.add_vector(named("stream after the MLP"), seen.output,
                        reference.add_mlp(layer, seen.after_attention, trace.routes[layer]));
}

Check check_logits(const ReferenceModel& reference, const DecodeSpec& spec, const StepTrace& trace) {
  Comparison comparison("fp64", reference::kDotBound);
  const int64_t first_token = int64_t{spec.shard.index} * spec.shard.vocabulary;
  for (const int64_t row : reference::sample_indices(spec.shard.vocabulary, kSampledLogits, spec.seed)) {
    const reference::Dot expected = reference.logit(trace.layers.back().output, first_token + row);
    comparison.add("logit", first_token + row, trace.logits[row], expected.value, expected.magnitude);
  }
  return comparison.result();
}

}  // namespace

std::vector<float> gather_logits(const Group& shards, const std::vector<float>& own) {
  std::string bytes;
  for (const std::string& slice : shards.all_gather(to_bytes(own))) bytes += slice;
  return from_bytes<float>(bytes);
}

Check check_step(const DecodeSpec& spec, const Group& shards, const StepTrace& trace) {
  const std::vector<float> logits = gather_logits(shards, trace.logits);
  DecodeSpec summed = spec;
  if (shards.size() > 1) summed.shard = shard_of(spec.model, 1, 0);
  ReferenceModel reference(summed);

  // Each shard's part of the stream is rounded to BF16, and so is each sum of them; the errors add at random.
  Comparison comparison("fp64-layers", reference::kBf16Rounding * std::sqrt(shards.size()));
  comparison.require(trace.layers.front().input == reference.embed(trace.before.token), "the embedding is wrong");
  for (const int layer : {0, spec.model.layers - 1}) compare_layer(reference, spec, layer, trace, comparison);

  const Check head = check_logits(reference, spec, trace);
  comparison.require(head.passed(), head.worst);
  comparison.require(std::all_of(logits.begin(), logits.end(), [](float logit) { return std::isfinite(logit); }),
                     "a logit is not finite");
  const auto best = std::max_element(logits.begin(), logits.end()) - logits.begin();
  comparison.require(trace.after.token == best, "the token fed back is not the one with the largest logit");
  comparison.require(trace.after.position == trace.before.position + 1, "the position did not advance by one");
  return comparison.result();
}

}  // namespace rankbench
