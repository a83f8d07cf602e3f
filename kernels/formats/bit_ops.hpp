// GPU bit instructions, with the same results on a host.
#pragma once

#include "core/portable.hpp"

namespace rankbench {

/// 32 bits of a stream of `Words` words, from `first_bit` on; zeros past its end.
template <int Words>
RB_HOST_DEVICE uint32_t bits_from(const uint32_t* words, int first_bit) {
  const int word = first_bit / 32;
  const uint32_t next = word + 1 < Words ? words[word + 1] : 0;
#ifdef __CUDA_ARCH__
  return __funnelshift_r(words[word], next, first_bit % 32);
#else
  return static_cast<uint32_t>(((uint64_t{next} << 32) | words[word]) >> (first_bit % 32));
#endif
}

/// PTX's prmt. Each of the four low nibbles of `selectors` picks one of eight bytes; with its top bit set, it gives
/// that byte's top bit eight times instead.
RB_HOST_DEVICE uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t picked = 0;
#ifdef __CUDA_ARCH__
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selectors));
#else
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const uint32_t byte = (((selectors & 4U) != 0 ? high : low) >> (8 * (selectors & 3U))) & 0xFFU;
    picked |= ((selectors & 8U) != 0 ? (byte >> 7) * 0xFFU : byte) << (8 * i);
  }
#endif
  return picked;
}

/// The same constant, but one that the GPU's compiler cannot see through. It then keeps it in a register, where it
/// would otherwise make it again before each use.
RB_HOST_DEVICE uint32_t in_a_register(uint32_t constant) {
#ifdef __CUDA_ARCH__
  uint32_t own_lane = 0;
  uint32_t lower_lanes = 0;
  asm("mov.u32 %0, %%lanemask_eq; mov.u32 %1, %%lanemask_lt;" : "=r"(own_lane), "=r"(lower_lanes));
  constant |= own_lane & lower_lanes;
#endif
  return constant;
}

/// Byte `index` of a word. On a GPU as a dot product, which does not compete with logic operations for their pipeline.
RB_HOST_DEVICE uint32_t byte_by_multiplier(uint32_t word, int index) {
#ifdef __CUDA_ARCH__
  return __dp4a(word, 1U << (8 * index), 0U);
#else
  return (word >> (8 * index)) & 0xFFU;
#endif
}

}  // namespace rankbench
