// Tensors as checkpoints store them, read value by value where they lie. C++17.
#pragma once

#include <cmath>

#include "kernels/formats/small_floats.hpp"

namespace rankbench {

/// E2M1 values lie two to a byte, the even one low. An E8M0 is the scale 2^(byte - 127).
enum class StoredType { kFloat32, kFloat16, kBfloat16, kE4m3, kE2m1, kE8m0 };

RB_HOST_DEVICE int stored_bits(StoredType type) {
  if (type == StoredType::kFloat32) return 32;
  if (type == StoredType::kFloat16 || type == StoredType::kBfloat16) return 16;
  return type == StoredType::kE2m1 ? 4 : 8;
}

/// Files need not align their tensors.
template <class T>
RB_HOST_DEVICE T load_unaligned(const uint8_t* bytes, int64_t index) {
  T value;
  memcpy(&value, bytes + index * int64_t{sizeof value}, sizeof value);
  return value;
}

struct StoredArray {
  StoredType type = StoredType::kFloat32;
  const uint8_t* bytes = nullptr;

  [[nodiscard]] RB_HOST_DEVICE float at(int64_t index) const {
    switch (type) {
      case StoredType::kFloat32:
        return load_unaligned<float>(bytes, index);
      case StoredType::kFloat16:
        return half_to_float(load_unaligned<uint16_t>(bytes, index));
      case StoredType::kBfloat16:
        return bf16_to_float(load_unaligned<Bf16Bits>(bytes, index));
      case StoredType::kE4m3:
        return e4m3_to_float(bytes[index]);
      case StoredType::kE2m1:
        return e2m1_to_float((bytes[index / 2] >> (index % 2 * 4)) & 15U);
      default:
        return e8m0_to_float(bytes[index]);
    }
  }
};

struct StoredRow {
  StoredArray values;
  int64_t start;
  int64_t col_stride;
  StoredArray scales;
  int64_t first_scale;
  int block_cols;
  float factor;
  float offset;

  [[nodiscard]] RB_HOST_DEVICE float weight(int col) const {
    const float value = values.at(start + col * col_stride);
    return scales.bytes != nullptr ? value * scales.at(first_scale + col / block_cols) : fmaf(value, factor, offset);
  }

  /// Its scale, if it is E4M3 under one for all `cols`; otherwise 0.
  [[nodiscard]] RB_HOST_DEVICE float own_fp8_scale(int cols) const {
    return values.type == StoredType::kE4m3 && block_cols >= cols ? scales.at(first_scale) : 0;
  }
};

/// A matrix in host memory, and the window of it that one device holds.
struct StoredRows {
  StoredArray values;
  int64_t row_stride = 0;  // in values
  int64_t col_stride = 1;
  int global_cols = 0;
  StoredArray scales;  // optional: a row-major grid, one for each block
  int block_rows = 1;
  int block_cols = 1;
  int64_t first_row = 0;
  int first_col = 0;
  // For values without scales: a gain may be stored in another form than the one that multiplies.
  float factor = 1;
  float offset = -0.0F;  // which keeps the sign of a zero

  [[nodiscard]] RB_HOST_DEVICE int scales_across() const { return ceil_div(global_cols, block_cols); }

  [[nodiscard]] RB_HOST_DEVICE StoredRow row(int64_t window_row) const {
    const int64_t index = first_row + window_row;
    return {values, index * row_stride, col_stride, scales, index / block_rows * scales_across(), block_cols, factor,
            offset};
  }
};

}  // namespace rankbench
