#pragma once

#include "kernels/formats/scale_and_min.hpp"

namespace rankbench {

struct Q4K : ScaleAndMinFormat<Q4K, 4> {
  struct Block {
    ScalesAndMins head;
    uint8_t nibbles[128];  // 32 bytes hold 64 columns: the low nibbles first
  };
  static_assert(sizeof(Block) == 144);

  static constexpr const char* kName = "q4_k";

  RB_HOST_DEVICE static uint32_t code(const Block& block, int col) {
    return (block.nibbles[col / 64 * 32 + col % 32] >> (col % 64 / 32 * 4)) & 15U;
  }
};

}  // namespace rankbench
