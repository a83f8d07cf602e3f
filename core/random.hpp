// Random numbers as a pure function of a key and an index, so that any host, device or shard can make any part of
// the same data.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/portable.hpp"

namespace rankbench {

/// Element `index` of the SplitMix64 sequence (Steele, Lea and Flood, 2014) that starts at `key`.
RB_HOST_DEVICE uint64_t random_bits(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * 0x9E3779B97F4A7C15ULL;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBULL;
  return bits ^ (bits >> 31);
}

/// Uniform in [0, 1).
RB_HOST_DEVICE float random_fraction(uint64_t key, uint64_t index) {
  return static_cast<float>(random_bits(key, index) >> 40) * 0x1p-24F;
}

/// Bell-shaped with mean 0 and deviation 1, within [-3, 3]. Every step is exact, so hosts and devices agree.
RB_HOST_DEVICE float random_bell(uint64_t key, uint64_t index) {
  constexpr uint64_t kField = (1U << 21) - 1;
  const uint64_t bits = random_bits(key, index);
  const auto sum = static_cast<int32_t>((bits & kField) + ((bits >> 21) & kField) + ((bits >> 42) & kField));
  return static_cast<float>(sum - (3 << 20)) * 0x1p-20F;
}

inline uint64_t named_key(uint64_t seed, std::string_view name) {
  uint64_t key = random_bits(seed, 0);
  for (const char letter : name) key = random_bits(key, static_cast<unsigned char>(letter));
  return key;
}

}  // namespace rankbench
