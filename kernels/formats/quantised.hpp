// What the GGUF block formats share. Each has:
//   Block          the layout in a GGUF file
//   code           a weight's unsigned integer
//   weight         its value, computed plainly
//   set_scales     finite half-precision scales for a block of random bytes
//   pack_scales    the block's scales as a stripe holds them (stripes.hpp), in kScaleBytes bytes
//   apply_scales   one unit's dot product, from the sums over its two halves
#pragma once

#include "core/random.hpp"
#include "kernels/formats/small_floats.hpp"

namespace rankbench {

/// Sums over each 16 columns of a 32-column unit.
struct HalfSums {
  float first;
  float second;
};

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

/// The dot product of a unit whose halves are each scale * (code - zero).
RB_HOST_DEVICE float centred_halves(HalfSums scales, float zero, HalfSums products, HalfSums inputs) {
  const float first = fmaf(-zero, inputs.first, products.first);
  const float second = fmaf(-zero, inputs.second, products.second);
  return fmaf(scales.second, second, scales.first * first);
}

}  // namespace rankbench
