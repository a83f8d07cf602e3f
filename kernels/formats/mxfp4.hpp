#pragma once

#include "kernels/formats/bit_ops.hpp"
#include "kernels/formats/quantised.hpp"

namespace rankbench {

/// OCP MXFP4 as GGUF stores it: weight = 2^(exponent - 127) * E2M1 code. Its levels are twice the code's value,
/// plus 12.
struct Mxfp4 : QuantisedFormat<32, 4> {
  struct Block {
    uint8_t exponent;
    uint8_t nibbles[16];  // the low nibbles are the first 16 columns
  };
  static_assert(sizeof(Block) == 17);

  static constexpr const char* kName = "mxfp4";
  static constexpr int kScaleBytes = 1;
  static constexpr int kLevelBits = 8;
  static constexpr int kZeroLevel = 12;

  RB_HOST_DEVICE static uint32_t code(const Block& block, int col) {
    return (block.nibbles[col % 16] >> (col / 16 * 4)) & 15U;
  }

  static double weight(const Block& block, int col) {
    constexpr double kSizes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    const uint32_t bits = code(block, col);
    return std::ldexp(bits < 8 ? kSizes[bits] : -kSizes[bits - 8], block.exponent - 127);
  }

  /// 2^(exponent - 128), since levels are doubled. A zero exponent field does not mean 2^-127 to a float.
  RB_HOST_DEVICE static float half_scale(uint32_t exponent) {
    const uint32_t bits = exponent << 23;
    return bits_as<float>(bits > 0x400000U ? bits : 0x400000U) * 0.5F;
  }

  RB_HOST_DEVICE static void set_scales(Block& block, uint64_t bits) {
    block.exponent = static_cast<uint8_t>(119 + bits % 4);
  }

  RB_HOST_DEVICE static void pack_scales(const Block& block, uint8_t* packed) { packed[0] = block.exponent; }

  RB_HOST_DEVICE static UnitScales unit_scales(const uint8_t* packed, int /*unit*/) {
    const float scale = half_scale(packed[0]);
    return {{scale, scale}, 0};
  }

  /// Hopper has no FP4 conversion. A byte permute looks up four sizes at once, and gives 0 where the sign bit is set.
  RB_HOST_DEVICE static void levels(const uint32_t* codes, uint32_t* words) {
    const uint32_t small_sizes = in_a_register(0x03020100);
    constexpr uint32_t kLargeSizes = 0x0C080604;
    RB_UNROLL
    for (int word = 0; word < kLevelBits; ++word) {
      const int shift = word % 2 * 16;
      const uint32_t positive = permute_bytes(small_sizes, kLargeSizes, codes[word / 2] >> shift);
      const uint32_t negative = permute_bytes(small_sizes, kLargeSizes, (codes[word / 2] ^ 0x88888888U) >> shift);
      words[word] = kZeroLevel * 0x01010101U + positive - negative;
    }
  }
};

}  // namespace rankbench
