#pragma once

#include "kernels/formats/scale_and_min.hpp"

namespace rankbench {

struct Q5K : ScaleAndMinFormat<Q5K, 5> {
  struct Block {
    ScalesAndMins head;
    uint8_t high_bits[32];  // bit u of byte i belongs to column 32 u + i
    uint8_t nibbles[128];   // as in Q4_K
  };
  static_assert(sizeof(Block) == 176);

  static constexpr const char* kName = "q5_k";

  RB_HOST_DEVICE static uint32_t code(const Block& block, int col) {
    const uint32_t low = (block.nibbles[col / 64 * 32 + col % 32] >> (col % 64 / 32 * 4)) & 15U;
    const uint32_t high = (block.high_bits[col % 32] >> (col / 32)) & 1U;
    return low | (high << 4);
  }
};

}  // namespace rankbench
