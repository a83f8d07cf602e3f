// Formats that store one float a weight. `lane_weight` reads weight `i` from the words of one stripe unit.
#pragma once

#include "kernels/formats/small_floats.hpp"

#ifdef __CUDACC__
#include <cuda_fp8.h>
#endif

namespace rankbench {

template <class Bits>
struct DenseFormat {
  using Block = Bits;
  static constexpr bool kQuantised = false;
  static constexpr int kBlockCols = 1;
  static constexpr int kCodeBits = 8 * sizeof(Bits);
  static constexpr int kScaleBytes = 0;

  RB_HOST_DEVICE static uint32_t code(const Block& block, int /*col*/) { return block; }
};

struct F32 : DenseFormat<uint32_t> {
  static constexpr const char* kName = "f32";

  RB_HOST_DEVICE static Block encode(float value) { return bits_as<uint32_t>(value); }
  static double weight(const Block& block, int /*col*/) { return bits_as<float>(block); }
  RB_HOST_DEVICE static float lane_weight(const uint32_t* words, int i) { return bits_as<float>(words[i]); }
};

struct Bf16 : DenseFormat<uint16_t> {
  static constexpr const char* kName = "bf16";

  RB_HOST_DEVICE static Block encode(float value) { return float_to_bf16(value); }
  static double weight(const Block& block, int /*col*/) { return bf16_to_float(block); }
  RB_HOST_DEVICE static float lane_weight(const uint32_t* words, int i) {
    return bits_as<float>(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xFFFF0000U);
  }
};

/// E4M3. A matrix in this format has one f32 scale for each row, stored apart.
struct Fp8 : DenseFormat<uint8_t> {
  static constexpr const char* kName = "fp8";

  RB_HOST_DEVICE static Block encode(float value) { return float_to_e4m3(value); }
  static double weight(const Block& block, int /*col*/) { return e4m3_to_float(block); }
  RB_HOST_DEVICE static float lane_weight(const uint32_t* words, int i) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
    const auto two_codes = static_cast<__nv_fp8x2_storage_t>(words[i / 4] >> (i % 4 / 2 * 16));
    const __half2 pair = __nv_cvt_fp8x2_to_halfraw2(two_codes, __NV_E4M3);
    return i % 2 == 0 ? __low2float(pair) : __high2float(pair);
#else
    // The code's sign, exponent and mantissa go to a float's, and the product mends the exponent's bias.
    const int32_t spread = static_cast<int32_t>(words[i / 4] << (24 - i % 4 * 8)) >> 4;
    return bits_as<float>(static_cast<uint32_t>(spread) & 0x87F00000U) * 0x1p120F;
#endif
  }
};

}  // namespace rankbench
