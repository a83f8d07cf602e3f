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
    }
    for (int slot = 0; slot < routing.top_k; ++slot) routing.weights[slot] /= total;
  };
}

Launch prepare(Cores /*cores*/, const Embed& op) {
  return [op] {
    for (int64_t token = 0; token < op.tokens; ++token) {
      std::copy_n(op.table + int64_t{op.ids[token]} * op.hidden, op.hidden, op.stream + token * op.hidden);
    }
  };
}

Launch prepare(Cores /*cores*/, const ProposeTokens& op) {
  return [op] {
    std::fill_n(op.candidates, op.sequences * kCandidatesPerShard, 0);
    for (int64_t sequence = 0; sequence < op.sequences; ++sequence) {
      op.candidates[sequence * kCandidatesPerShard] =
          best_below(UINT64_MAX, op.logits + sequence * op.count, op.count, op.first_token);
    }
  };
}

Launch prepare(Cores /*cores*/, const AdvanceTokens& op) {
  return [op] {
    for (int64_t sequence = 0; sequence < op.sequences; ++sequence) {
      uint64_t best = 0;
      for (int64_t shard = 0; shard < op.shards; ++shard) {
        const uint64_t* first = op.candidates + (shard * op.sequences + sequence) * kCandidatesPerShard;
        best = std::max(best, *std::max_element(first, first + kCandidatesPerShard));
      }
      op.tokens[sequence] = candidate_index(best);
    }
    ++op.cursor->position;
  };
}

}  // namespace rankbench::cpu
