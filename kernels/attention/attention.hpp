// Attention over a KV cache, for one position or a prompt. Pointers are to device memory, 16-byte aligned. C++17.
#pragma once

#include <cmath>

#include "kernels/tokens/tokens.hpp"

namespace rankbench {

/// A layer's keys or its values, as [sequence][kv_head][slot][head_dim]. A code times `scale` is the value.
struct KvCache {
  void* codes = nullptr;
  bool in_fp8 = false;  // E4M3, or else BF16 with a scale of 1
  float scale = 1;

  [[nodiscard]] RB_HOST_DEVICE int code_bytes() const { return in_fp8 ? 1 : 2; }

  /// The code for a BF16 value, as a number. It is itself a BF16 value.
  [[nodiscard]] RB_HOST_DEVICE float encode(float value) const {
    return in_fp8 ? e4m3_to_float(float_to_e4m3(value / scale)) : value;
  }

  RB_HOST_DEVICE void store(int64_t index, float code) const {
    if (in_fp8) {
      static_cast<uint8_t*>(codes)[index] = float_to_e4m3(code);
    } else {
      static_cast<Bf16Bits*>(codes)[index] = float_to_bf16(code);
    }
  }

  [[nodiscard]] RB_HOST_DEVICE float load(int64_t index) const {
    return in_fp8 ? e4m3_to_float(static_cast<uint8_t*>(codes)[index])
                  : bf16_to_float(static_cast<Bf16Bits*>(codes)[index]);
  }
};

/// The cache is a ring: a position's slot is its remainder by this. Without a window it never wraps round.
RB_HOST_DEVICE int cache_slots(int capacity, int window) { return window > 0 && window < capacity ? window : capacity; }

/// What queries are multiplied by, beyond 1 / sqrt(head_dim).
struct QueryScale {
  float factor = 1;
  float growth = 0;  // for each e-fold of the number of periods that have begun
  int period = 1;    // in positions

  [[nodiscard]] RB_HOST_DEVICE float at(int position) const {
    if (growth == 0) return factor;
    const int periods = 1 + position / period;
    return factor * (1 + growth * logf(static_cast<float>(periods)));
  }
};

/// Norms and rotates the new queries and keys, appends keys and values to the cache, and attends causally over it.
/// Queries are rounded to BF16, as keys are. New positions are seen as the cache holds them.
struct Attention {
  PassShape pass;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int capacity = 0;                 // positions that a sequence may reach
  int window = 0;                   // positions seen, the current one included; 0 for all
  const Bf16Bits* qkv = nullptr;    // for each token all queries, then keys, values and gates
  const float* rotation = nullptr;  // [position][head_dim]: cosines, then sines; element i pairs with i + head_dim / 2
  const Bf16Bits* query_gain = nullptr;  // optional, with `key_gain`: an RMSNorm of each head
  const Bf16Bits* key_gain = nullptr;
  float norm_epsilon = 0;
  const Bf16Bits* sinks = nullptr;  // optional: a logit for each head that only joins the softmax's denominator
  KvCache keys;
  KvCache values;  // in the keys' format
  const Cursor* cursors = nullptr;
  Bf16Bits* out = nullptr;       // [token][head][head_dim]
  bool values_are_keys = false;  // as they are before their norm, so `qkv` has no values
  bool norms_values = false;     // without a gain, to BF16
  bool has_gates = false;        // whose sigmoids multiply the output
  QueryScale query_scale;

  [[nodiscard]] RB_HOST_DEVICE int slots() const { return cache_slots(capacity, window); }

  [[nodiscard]] RB_HOST_DEVICE int first_visible(int position) const {
    return window > 0 && position >= window ? position - window + 1 : 0;
  }

  /// Where a token's values and gates start among its heads of `qkv`, and how many those are.
  [[nodiscard]] RB_HOST_DEVICE int first_value() const { return values_are_keys ? heads : heads + kv_heads; }
  [[nodiscard]] RB_HOST_DEVICE int first_gate() const { return first_value() + kv_heads; }
  [[nodiscard]] RB_HOST_DEVICE int input_heads() const { return first_gate() + (has_gates ? heads : 0); }

  [[nodiscard]] RB_HOST_DEVICE const Bf16Bits* head_input(int64_t token, int head) const {
    return qkv + (token * input_heads() + head) * head_dim;
  }

  [[nodiscard]] RB_HOST_DEVICE int64_t cache_offset(int64_t sequence, int kv_head, int position) const {
    return ((sequence * kv_heads + kv_head) * slots() + position % slots()) * head_dim;
  }

  /// The same for some of its tokens, and those cursors.
  [[nodiscard]] Attention over(PassShape shape, int64_t first_token, int first_cursor) const {
    Attention part = *this;
    part.pass = shape;
    part.qkv = head_input(first_token, 0);
    part.cursors += first_cursor;
    part.out += first_token * heads * head_dim;
    return part;
  }
};

RB_OPERATION(Attention)

namespace cuda {
Launch prepare_prompt_attention(Gpu& gpu, const Attention& op);
}

}  // namespace rankbench
