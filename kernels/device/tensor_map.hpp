// What Hopper's tensor memory accelerator (TMA) needs to know of a matrix to copy tiles of it. C++17.
#pragma once

#include <cuda.h>

#include <cstdint>

namespace rankbench::cuda {

/// The width of a tile that `wgmma` reads. Its 16-byte pieces lie swizzled: piece i of row r is at i ^ (r % 8).
constexpr int kSwizzledBytes = 128;

/// `planes` matrices, end to end. What a tile covers outside its plane reads as zero.
struct ByteMatrix {
  const void* data;
  int64_t row_bytes;  // a multiple of 16
  int64_t rows;
  int64_t planes = 1;
};

/// Tiles are swizzled if they are kSwizzledBytes wide.
CUtensorMap tensor_map(const ByteMatrix& matrix, int tile_rows, int tile_bytes = kSwizzledBytes);

/// A tile is `boxes` swizzled ones side by side, and its plane is the first's index in the row. They must divide it.
CUtensorMap tensor_map_of_boxes(const ByteMatrix& matrix, int tile_rows, int boxes);

}  // namespace rankbench::cuda
