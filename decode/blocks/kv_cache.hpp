#pragma once

#include "decode/model/shard.hpp"
#include "kernels/array.hpp"

namespace rankbench {

/// One KV head of one sequence, from position 0 on.
struct CachedHead {
  std::vector<Bf16Bits> keys;
  std::vector<Bf16Bits> values;
};

/// One shard's keys and values, and the rotations of their positions. It starts out as NaN.
class KvCache {
 public:
  KvCache(Device& device, const DecodeSpec& spec);

  /// As if every sequence's prompt had been read.
  void fill_with_synthetic_prompts() const;

  /// With the shape and the cache filled in.
  [[nodiscard]] Attention attention(int layer) const;

  [[nodiscard]] CachedHead download(int layer, int sequence, int kv_head, int positions) const;
  [[nodiscard]] MemoryRange range() const { return memory_.range(); }

 private:
  [[nodiscard]] int64_t offset(int layer, bool of_values, int sequence) const;

  Device& device_;
  const DecodeSpec& spec_;
  Array<Bf16Bits> memory_;  // [layer][keys, then values][sequence][kv head][position][head_dim]
  Array<float> rotation_;
};

}  // namespace rankbench
