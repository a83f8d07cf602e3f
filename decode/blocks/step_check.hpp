#pragma once

#include "core/check.hpp"
#include "decode/blocks/layers.hpp"

namespace rankbench {

/// One sequence's logits from all shards, end to end, on every member.
std::vector<float> gather_logits(const DecodeSpec& spec, const Group& shards, const StepTrace& trace, int sequence = 0);

/// Checks the step or the prompt that was just traced, at the model's full width and the real context. Each stage of
/// the first and the last layer is compared with fp64 from the inputs that the device had: all its rows for the last
/// token, and a sample of them for the others. So are the embedding, the cache, the experts chosen, the all-reduces,
/// sampled logits and the tokens fed back. `shards` holds all of them, or this one alone if it ran disconnected; every
/// member must call.
Check check_step(const ShardState& state, const Group& shards, const StepTrace& trace);

}  // namespace rankbench
