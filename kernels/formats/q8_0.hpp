#pragma once

#include "kernels/formats/quantised.hpp"

namespace rankbench {

/// weight = d * signed byte
struct Q80 {
  struct Block {
    uint16_t d;
    int8_t values[32];
  };
  static_assert(sizeof(Block) == 34);

  static constexpr const char* kName = "q8_0";
  static constexpr bool kQuantised = true;
  static constexpr int kBlockCols = 32;
  static constexpr int kCodeBits = 8;
  static constexpr int kScaleBytes = 2;

  RB_HOST_DEVICE static uint32_t code(const Block& block, int col) {
    return static_cast<uint32_t>(block.values[col] + 128);
  }

  static double weight(const Block& block, int col) { return double{half_to_float(block.d)} * block.values[col]; }

  RB_HOST_DEVICE static void set_scales(Block& block, uint64_t bits) { block.d = random_half(bits, -12); }

  RB_HOST_DEVICE static void pack_scales(const Block& block, uint8_t* packed) { store_half(block.d, packed); }

  RB_HOST_DEVICE static float apply_scales(const uint8_t* packed, int /*unit*/, HalfSums products, HalfSums inputs) {
    return load_half(packed) * fmaf(-128, inputs.first + inputs.second, products.first + products.second);
  }
};

}  // namespace rankbench
