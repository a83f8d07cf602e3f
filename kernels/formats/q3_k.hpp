#pragma once

#include "kernels/formats/quantised.hpp"

namespace rankbench {

/// weight = d * (6-bit scale of 16 columns - 32) * (3-bit code - 4)
struct Q3K : QuantisedFormat<256, 3> {
  struct Block {
    uint8_t high_bits[32];
    uint8_t low_bits[64];
    uint8_t scales[12];  // 16 low nibbles, then 16 pairs of high bits
    uint16_t d;
  };
  static_assert(sizeof(Block) == 110);

  static constexpr const char* kName = "q3_k";
  static constexpr bool kScalesHalves = true;
  static constexpr int kScaleBytes = 14;

  RB_HOST_DEVICE static uint32_t code(const Block& block, int col) {
    const uint32_t low = (block.low_bits[col / 128 * 32 + col % 32] >> (col % 128 / 32 * 2)) & 3U;
    const uint32_t high = (block.high_bits[col % 32] >> (col / 32)) & 1U;
    return low | (high << 2);
  }

  RB_HOST_DEVICE static int biased_scale(const Block& block, int group) {
    const int low = (block.scales[group % 8] >> (group / 8 * 4)) & 15;
    const int high = (block.scales[8 + group % 4] >> (group / 4 * 2)) & 3;
    return low | (high << 4);
  }

  static double weight(const Block& block, int col) {
    return double{half_to_float(block.d)} * (biased_scale(block, col / 16) - 32) * (code(block, col) - 4.0);
  }

  RB_HOST_DEVICE static void set_scales(Block& block, uint64_t bits) { block.d = random_half(bits, -11); }

  RB_HOST_DEVICE static void pack_scales(const Block& block, uint8_t* packed) {
    store_half(block.d, packed);
    for (int unit = 0; unit < 8; ++unit) {
      SixBitPair{biased_scale(block, 2 * unit), biased_scale(block, 2 * unit + 1)}.store(packed + 2, unit);
    }
  }

  RB_HOST_DEVICE static UnitScales unit_scales(const uint8_t* packed, int unit) {
    const SixBitPair biased = SixBitPair::load(packed + 2, unit);
    const float d = load_half(packed);
    return {{d * (static_cast<float>(biased.first) - 32), d * (static_cast<float>(biased.second) - 32)}, 0};
  }
};

}  // namespace rankbench
