// The operands of one layer's attention on a device, and the check of what it writes.
#pragma once

#include "kernels/attention/attention.hpp"
#include "kernels/device/array.hpp"
#include "kernels/formats/synthetic.hpp"
#include "suites/runner/workload.hpp"

namespace rankbench {

struct AttentionShape {
  bool decodes;  // one new position after `context` cached ones; otherwise `context` new ones
  int batch;
  int heads;
  int kv_heads;
  int head_dim;
  int context;

  [[nodiscard]] PassShape pass() const { return {batch, decodes ? 1 : context}; }
  [[nodiscard]] int cached() const { return decodes ? context : 0; }
  [[nodiscard]] int capacity() const { return cached() + pass().positions; }
  [[nodiscard]] int64_t cache_values() const { return int64_t{batch} * kv_heads * capacity() * head_dim; }
  [[nodiscard]] int64_t out_values() const { return int64_t{pass().tokens()} * heads * head_dim; }

  /// Keys and values together.
  [[nodiscard]] int64_t cache_bytes() const { return 2 * cache_values() * int64_t{sizeof(Bf16Bits)}; }

  /// The cache, the inputs and the output once each, and the products of the positions that are seen.
  [[nodiscard]] Work work() const;
};

/// Turns share their inputs. Each has a cache and an output of its own.
class AttentionProblem {
 public:
  AttentionProblem(Device& device, AttentionShape shape, int turns, uint64_t seed);

  [[nodiscard]] Attention operation(int turn) const;
  [[nodiscard]] const Array<Bf16Bits>& outputs() const { return outputs_; }
  [[nodiscard]] MemoryRange caches() const { return caches_.range(); }

  /// Compares a sample of heads and positions with fp64, in every turn.
  [[nodiscard]] Check compare() const;

 private:
  using Vector = std::vector<double>;

  [[nodiscard]] Vector input_head(int sequence, int position, int head) const;
  [[nodiscard]] Vector rotated(Vector head, int position) const;
  [[nodiscard]] Vector expected_cache(int sequence, int kv_head, bool of_values) const;
  void compare_group(int sequence, int kv_head, const std::vector<Bf16Bits>& outputs, Comparison& comparison) const;

  AttentionShape shape_;
  int turns_;
  Synthetic input_source_;  // a row a token
  Synthetic cache_source_;  // a row for each position of each head: all keys, then all values
  std::vector<float> angles_;
  Array<Bf16Bits> inputs_;
  Array<float> rotation_;
  Array<Cursor> cursors_;
  Array<Bf16Bits> caches_;   // [turn][keys, values]
  Array<Bf16Bits> outputs_;  // [turn]
};

}  // namespace rankbench
