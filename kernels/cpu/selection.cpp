// Operations that pick something: experts, the next token, its embedding. All too small for threads.
#include <algorithm>
#include <cmath>

#include "kernels/cpu/prepare.hpp"

namespace rankbench::cpu {
namespace {

uint64_t best_below(uint64_t limit, const float* logits, int count, int first_index) {
  uint64_t best = 0;
  for (int i = 0; i < count; ++i) {
    const uint64_t candidate = rank_candidate(logits[i], first_index + i);
    if (candidate < limit) best = std::max(best, candidate);
  }
  return best;
}

}  // namespace

Launch prepare(Cores /*cores*/, const TopK& op) {
  return [op] {
    const Routing& routing = op.routing;
    uint64_t chosen = UINT64_MAX;
    float total = 0;
    for (int slot = 0; slot < routing.top_k; ++slot) {
      chosen = best_below(chosen, op.logits, routing.experts, 0);
      routing.ids[slot] = chosen != 0 ? candidate_index(chosen) : 0;
      routing.weights[slot] = std::exp(op.logits[routing.ids[slot]] - op.logits[routing.ids[0]]);
      total += routing.weights[slot];
      if (op.times_chosen != nullptr) ++op.times_chosen[routing.ids[slot]];
    }
    for (int slot = 0; slot < routing.top_k; ++slot) routing.weights[slot] /= total;
  };
}

Launch prepare(Cores /*cores*/, const Embed& op) {
  return [op] { std::copy_n(op.table + int64_t{op.state->token} * op.hidden, op.hidden, op.stream); };
}

Launch prepare(Cores /*cores*/, const ProposeTokens& op) {
  return [op] {
    std::fill_n(op.candidates, kCandidatesPerShard, 0);
    op.candidates[0] = best_below(UINT64_MAX, op.logits, op.count, op.first_token);
  };
}

Launch prepare(Cores /*cores*/, const AdvanceToken& op) {
  return [op] {
    op.state->token = candidate_index(*std::max_element(op.candidates, op.candidates + op.count));
    ++op.state->position;
  };
}

}  // namespace rankbench::cpu
