// The next token, and its embedding: too small for threads.
#include <algorithm>
#include <cmath>

#include "kernels/tokens/tokens.hpp"

namespace rankbench::cpu {

Launch prepare(Cores /*cores*/, const Embed& op) {
  return [op] {
    for (int64_t token = 0; token < op.tokens; ++token) {
      const Bf16Bits* row = op.table + int64_t{op.ids[token]} * op.hidden;
      for (int i = 0; i < op.hidden; ++i)
        op.stream[token * op.hidden + i] = float_to_bf16(bf16_to_float(row[i]) * op.scale);
    }
  };
}

Launch prepare(Cores /*cores*/, const CapLogits& op) {
  return [op] {
    for (int64_t i = 0; i < op.count; ++i) op.logits[i] = op.cap * std::tanh(op.logits[i] / op.cap);
  };
}

Launch prepare(Cores /*cores*/, const ProposeTokens& op) {
  return [op] {
    std::fill_n(op.candidates, op.sequences * kCandidatesPerShard, 0);
    for (int64_t sequence = 0; sequence < op.sequences; ++sequence) {
      uint64_t& best = op.candidates[sequence * kCandidatesPerShard];
      for (int i = 0; i < op.count; ++i)
        best = std::max(best, rank_candidate(op.logits[sequence * op.count + i], op.first_token + i));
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
      ++op.cursors[sequence].position;
    }
  };
}

}  // namespace rankbench::cpu
