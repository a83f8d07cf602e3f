#pragma once

#include "core/check.hpp"
#include "decode/step_trace.hpp"
#include "decode/tensors.hpp"
#include "ranks/group.hpp"

namespace rankbench {

/// All shards' slices end to end, on every member.
std::vector<float> gather_logits(const Group& shards, const std::vector<float>& own);

/// Checks one step, taken at the spec's context, at the model's full width: the embedding, the first and the last
/// layer from the inputs that the device had, sampled logits, and the token fed back. `shards` holds all of them, or
/// this one alone if it ran disconnected; every member must call.
Check check_step(const DecodeSpec& spec, const Group& shards, const StepTrace& trace);

}  // namespace rankbench
