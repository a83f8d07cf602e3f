// The RMSNorm that Gemma has after a block. Pointers are to device memory, 16-byte aligned. C++17.
#pragma once

#include "kernels/device/device.hpp"
#include "kernels/formats/small_floats.hpp"

namespace rankbench {

/// stream = (stream + norm(term) * gain) * scalar, for each token. With two terms, the term is the sum of each one's
/// norm under its own gain.
struct AddNormed {
  int tokens = 1;
  int hidden = 0;  // a multiple of 8
  const Bf16Bits* terms[2] = {};
  const Bf16Bits* term_gains[2] = {};
  const Bf16Bits* gain = nullptr;
  const Bf16Bits* scalar = nullptr;  // optional
  float norm_epsilon = 0;
  Bf16Bits* stream = nullptr;
};

RB_OPERATION(AddNormed)

}  // namespace rankbench
