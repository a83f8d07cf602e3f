// A stack against fp64. Each stage of each layer is compared on sampled rows and columns, from the inputs that the
// device had. Outputs start as NaN, so a value that is neither sampled nor written reaches the output or the loss.
#pragma once

#include "core/check.hpp"
#include "suites/training/stack/trainer.hpp"

namespace rankbench {

inline Comparison stack_comparison() { return {"fp64-stages", 0x1p-8}; }

/// Each runs its pass, a layer at a time. The backward one starts with the loss.
void check_forward(const LayerStack& stack, Comparison& comparison);
void check_backward(const Trainer& trainer, Comparison& comparison);

/// A fresh trainer's passes, and then two runs of `step`, whose all-reduced gradients must be the sum of those that
/// were checked. All of the group call it, and the next, together.
Check check_training(const Trainer& trainer, const Group& group, const Launch& step, bool corrupt);

/// Runs `step`, checks its update against the gradients that it left, and that all ranks have the same weights.
void check_update(const Trainer& trainer, const Group& group, const Launch& step, Comparison& comparison);

}  // namespace rankbench
