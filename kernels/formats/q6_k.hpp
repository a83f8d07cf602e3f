#pragma once

#include "kernels/formats/quantised.hpp"

namespace rankbench {

/// weight = d * signed scale of 16 columns * (6-bit code - 32)
struct Q6K : QuantisedFormat<256, 6> {
  struct Block {
    uint8_t nibbles[128];   // 64 bytes hold 128 columns: the low nibbles first
    uint8_t high_bits[64];  // 32 bytes hold 128 columns, two bits each
    int8_t scales[16];
    uint16_t d;
  };
  static_assert(sizeof(Block) == 210);

  static constexpr const char* kName = "q6_k";
  static constexpr bool kScalesHalves = true;
  static constexpr int kScaleBytes = 18;

  RB_HOST_DEVICE static uint32_t code(const Block& block, int col) {
    const uint32_t low = (block.nibbles[col / 128 * 64 + col % 64] >> (col % 128 / 64 * 4)) & 15U;
    const uint32_t high = (block.high_bits[col / 128 * 32 + col % 32] >> (col % 128 / 32 * 2)) & 3U;
    return low | (high << 4);
  }

  static double weight(const Block& block, int col) {
    const int8_t scale = block.scales[col / 16];
    return double{half_to_float(block.d)} * scale * (code(block, col) - 32.0);
  }

  RB_HOST_DEVICE static void set_scales(Block& block, uint64_t bits) { block.d = random_half(bits, -14); }

  RB_HOST_DEVICE static void pack_scales(const Block& block, uint8_t* packed) {
    store_half(block.d, packed);
    for (int group = 0; group < 16; ++group) packed[2 + group] = static_cast<uint8_t>(block.scales[group]);
  }

  RB_HOST_DEVICE static UnitScales unit_scales(const uint8_t* packed, int unit) {
    const auto* scales = reinterpret_cast<const int8_t*>(packed + 2 + 2 * unit);
    const float d = load_half(packed);
    return {{d * static_cast<float>(scales[0]), d * static_cast<float>(scales[1])}, 0};
  }
};

}  // namespace rankbench
