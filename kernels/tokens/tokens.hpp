// The two ends of a pass over a model: embedding its tokens, and choosing the next ones. C++17.
#pragma once

#include "kernels/device/device.hpp"
#include "kernels/formats/small_floats.hpp"

namespace rankbench {

/// Which of the KV cache's sequences a pass goes on with, and from which position. A pass has one for each of its
/// sequences. They live on the device, so that one recorded step serves every token.
struct Cursor {
  int32_t sequence;
  int32_t position;
};

/// The tokens of one pass, as [sequence][position].
struct PassShape {
  int sequences = 1;
  int positions = 1;

  [[nodiscard]] RB_HOST_DEVICE int tokens() const { return sequences * positions; }
};

/// Must come first in a pass: later operations read the cursors and the cache without waiting for their neighbours.
struct Embed {
  const Bf16Bits* table = nullptr;
  int hidden = 0;
  const int32_t* ids = nullptr;
  int tokens = 1;
  Bf16Bits* stream = nullptr;
  float scale = 1;
};

/// In place, each becomes cap * tanh(logit / cap).
struct CapLogits {
  float* logits = nullptr;
  int64_t count = 0;
  float cap = 0;
};

/// An integer that orders as the float does.
RB_HOST_DEVICE uint32_t ordered_bits(float value) {
  const auto bits = bits_as<uint32_t>(value);
  return (bits & 0x80000000U) != 0 ? ~bits : bits | 0x80000000U;
}

RB_HOST_DEVICE float from_ordered_bits(uint32_t ordered) {
  return bits_as<float>((ordered & 0x80000000U) != 0 ? ordered & 0x7FFFFFFFU : ~ordered);
}

/// A value and its index as one integer, ordered by value and then by lower index. Zero is below them all.
RB_HOST_DEVICE uint64_t rank_candidate(float value, int32_t index) {
  return (uint64_t{ordered_bits(value)} << 32) | ~static_cast<uint32_t>(index);
}

RB_HOST_DEVICE int32_t candidate_index(uint64_t candidate) {
  return static_cast<int32_t>(~static_cast<uint32_t>(candidate));
}

constexpr int kCandidatesPerShard = 64;

/// The first half of an argmax: for each sequence kCandidatesPerShard candidates, among them its best logit.
struct ProposeTokens {
  const float* logits = nullptr;  // [sequence][count]
  int sequences = 1;
  int count = 0;
  int first_token = 0;
  uint64_t* candidates = nullptr;
};

/// The second half: each sequence's best candidate of all shards becomes its next token, and its position advances.
struct AdvanceTokens {
  const uint64_t* candidates = nullptr;  // [shard][sequence][kCandidatesPerShard]
  int shards = 1;
  int sequences = 1;
  int32_t* tokens = nullptr;
  Cursor* cursors = nullptr;
};

RB_OPERATION(Embed)
RB_OPERATION(CapLogits)
RB_OPERATION(ProposeTokens)
RB_OPERATION(AdvanceTokens)

}  // namespace rankbench
