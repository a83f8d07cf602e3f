// BF16, IEEE half and OCP's E4M3, E2M1 and E8M0, held as their bit patterns. Encoders round to nearest, ties to even.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/portable.hpp"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace rankbench {

using Bf16Bits = uint16_t;

constexpr float kLargestE4m3 = 448;

RB_HOST_DEVICE float bf16_to_float(Bf16Bits bits) { return bits_as<float>(static_cast<uint32_t>(bits) << 16); }

RB_HOST_DEVICE Bf16Bits float_to_bf16(float value) {
  const auto bits = bits_as<uint32_t>(value);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return 0x7FFF;
  return static_cast<Bf16Bits>((bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}

RB_HOST_DEVICE float round_to_bf16(float value) { return bf16_to_float(float_to_bf16(value)); }

RB_HOST_DEVICE float half_to_float(uint16_t bits) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(bits));
#else
  const uint32_t size = bits & 0x7FFFU;
  float value = bits_as<float>((size << 13) + (112U << 23));
  if (size < 0x400) value = static_cast<float>(size) * 0x1p-24F;
  if (size >= 0x7C00) value = bits_as<float>((size << 13) | 0x7F800000U);
  return bits_as<float>(bits_as<uint32_t>(value) | ((bits & 0x8000U) << 16));
#endif
}

RB_HOST_DEVICE float e4m3_to_float(uint8_t bits) {
  const uint32_t size = bits & 0x7FU;
  float value = bits_as<float>((size << 20) + (120U << 23));
  if (size < 8) value = static_cast<float>(size) * 0x1p-9F;
  if (size == 0x7F) value = bits_as<float>(0x7FC00000U);
  return bits_as<float>(bits_as<uint32_t>(value) | ((bits & 0x80U) << 24));
}

/// Saturates at 448, since E4M3 has no infinity.
RB_HOST_DEVICE uint8_t float_to_e4m3(float value) {
  const uint32_t sign = (bits_as<uint32_t>(value) >> 24) & 0x80U;
  const uint32_t size = bits_as<uint32_t>(value) & 0x7FFFFFFFU;
  if (size > 0x7F800000U) return 0x7F;
  if (bits_as<float>(size) >= kLargestE4m3) return static_cast<uint8_t>(sign | 0x7EU);
  if (bits_as<float>(size) < 0x1p-6F) {
    // Floats near 2^14 are 2^-9 apart, as E4M3's subnormals are, so the addition does the rounding.
    return static_cast<uint8_t>(sign | (bits_as<uint32_t>(bits_as<float>(size) + 0x1p14F) & 0xFU));
  }
  const uint32_t rounded = size + 0x7FFFFU + ((size >> 20) & 1U);
  return static_cast<uint8_t>(sign | ((rounded >> 20) - (120U << 3)));
}

RB_HOST_DEVICE float e2m1_to_float(uint32_t code) {
  constexpr uint32_t kDoubledSizes = 0xC8643210;  // a nibble each
  const float size = 0.5F * static_cast<float>((kDoubledSizes >> (code % 8 * 4)) & 15U);
  return code < 8 ? size : -size;
}

/// Saturates at 6.
RB_HOST_DEVICE uint32_t float_to_e2m1(float value) {
  const float size = fabsf(value);
  uint32_t code = (bits_as<uint32_t>(value) >> 28) & 8U;
  code += static_cast<int>(size > 0.25F) + static_cast<int>(size >= 0.75F) + static_cast<int>(size > 1.25F);
  code += static_cast<int>(size >= 1.75F) + static_cast<int>(size > 2.5F) + static_cast<int>(size >= 3.5F);
  return code + static_cast<int>(size > 5);
}

RB_HOST_DEVICE float e8m0_to_float(uint32_t byte) {
  if (byte == 0xFF) return bits_as<float>(0x7FC00000U);
  return byte == 0 ? 0x1p-127F : bits_as<float>(byte << 23);
}

}  // namespace rankbench
