// What the GGUF block formats share. Each has:
//   Block          the layout in a GGUF file
//   code           a weight's bits
//   weight         its value, computed plainly
//   set_scales     finite scales for a block of random bytes
//   pack_scales    the block's scales as a stripe holds them (stripes.hpp), in kScaleBytes bytes
//   unit_scales    from those, the scales of one 32-column unit
#pragma once

#include "core/random.hpp"
#include "kernels/formats/small_floats.hpp"

namespace rankbench {

/// A positive half in [2^exponent, 2^(exponent + 1)) with a random mantissa.
RB_HOST_DEVICE uint16_t random_half(uint64_t bits, int exponent) {
  return static_cast<uint16_t>((static_cast<uint32_t>(exponent + 15) << 10) | (bits & 0x3FFU));
}

RB_HOST_DEVICE float load_half(const uint8_t* aligned) {
#ifdef __CUDA_ARCH__
  return half_to_float(*reinterpret_cast<const uint16_t*>(aligned));
#else
  return half_to_float(static_cast<uint16_t>(aligned[0] | (aligned[1] << 8)));
#endif
}

RB_HOST_DEVICE void store_half(uint16_t bits, uint8_t* bytes) {
  bytes[0] = static_cast<uint8_t>(bits);
  bytes[1] = static_cast<uint8_t>(bits >> 8);
}

/// Two 6-bit numbers for each of a block's eight units, as a stream of 12-bit fields in 12 bytes.
struct SixBitPair {
  int first;
  int second;

  /// Units must be stored in order, since neighbours share a byte.
  RB_HOST_DEVICE void store(uint8_t* fields, int unit) const {
    uint8_t* bytes = fields + unit * 3 / 2;
    const int field = first | (second << 6);
    store_half(static_cast<uint16_t>(unit % 2 == 0 ? field : bytes[0] | (field << 4)), bytes);
  }

  RB_HOST_DEVICE static SixBitPair load(const uint8_t* fields, int unit) {
    const uint8_t* bytes = fields + unit * 3 / 2;
    const int field = (bytes[0] | (bytes[1] << 8)) >> (unit % 2 * 4);
    return {field & 63, (field >> 6) & 63};
  }
};

/// A value for each 16 columns of a 32-column unit.
struct HalfSums {
  float first;
  float second;
};

/// A unit's weights are scale * (level - kZeroLevel) - min.
struct UnitScales {
  HalfSums scale;
  float min;
};

template <int BlockCols, int CodeBits>
struct QuantisedFormat {
  static constexpr bool kQuantised = true;
  static constexpr int kBlockCols = BlockCols;
  static constexpr int kCodeBits = CodeBits;

  // What a format may replace. A *level* is the unsigned integer that a code stands for: as a rule, the code itself.
  static constexpr int kLevelBits = CodeBits;
  static constexpr int kZeroLevel = 1 << (CodeBits - 1);
  static constexpr bool kScalesHalves = false;  // whether a unit's halves can differ in scale
  static constexpr bool kHasMin = false;

  /// From one unit's bit stream of codes to its bit stream of levels.
  RB_HOST_DEVICE static void levels(const uint32_t* codes, uint32_t* words) {
    RB_UNROLL
    for (int word = 0; word < CodeBits; ++word) words[word] = codes[word];
  }
};

/// Blocks of 32 with one half-precision scale, `d`.
template <int CodeBits>
struct OneScaleFormat : QuantisedFormat<32, CodeBits> {
  static constexpr int kScaleBytes = 2;

  template <class Block>
  RB_HOST_DEVICE static void set_scales(Block& block, uint64_t bits) {
    block.d = random_half(bits, -4 - CodeBits);
  }

  template <class Block>
  RB_HOST_DEVICE static void pack_scales(const Block& block, uint8_t* packed) {
    store_half(block.d, packed);
  }

  RB_HOST_DEVICE static UnitScales unit_scales(const uint8_t* packed, int /*unit*/) {
    const float d = load_half(packed);
    return {{d, d}, 0};
  }
};

}  // namespace rankbench
