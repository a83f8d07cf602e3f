#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/errors.hpp"
#include "kernels/device/cuda.hpp"
#include "kernels/device/tensor_map.hpp"

namespace rankbench::cuda {
namespace {

/// Through the runtime, so that the program also starts where there is no driver.
auto find_encoder() {
  constexpr const char* kName = "cuTensorMapEncodeTiled";
  void* function = nullptr;
#if CUDART_VERSION >= 12050
  check(cudaGetDriverEntryPointByVersion(kName, &function, 12000, cudaEnableDefault), kName);
#else
  check(cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault), kName);
#endif
  if (function == nullptr) throw DeviceError(fmt::format("the driver has no {}; update it", kName));
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

/// Bytes, rows and planes.
using Extent = std::array<int64_t, 3>;

CUtensorMap encode(const void* data, Extent whole, int64_t row_pitch, int64_t plane_pitch, Extent tile) {
  static const auto kEncode = find_encoder();
  std::array<cuuint64_t, 3> sizes{};
  std::array<cuuint32_t, 3> box{};
  std::ranges::copy(whole, sizes.begin());
  std::ranges::copy(tile, box.begin());
  const std::array pitches{static_cast<cuuint64_t>(row_pitch), static_cast<cuuint64_t>(plane_pitch)};
  const std::array steps{1U, 1U, 1U};
  CUtensorMap map{};
  const CUresult status = kEncode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT8, sizes.size(), const_cast<void*>(data),
                                  sizes.data(), pitches.data(), box.data(), steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                                  tile[0] == kSwizzledBytes ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
                                  CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw DeviceError(fmt::format("describing {} rows of {} bytes to the TMA: error {}", whole[1], row_pitch,
                                  static_cast<int>(status)));
  }
  return map;
}

}  // namespace

CUtensorMap tensor_map(const ByteMatrix& matrix, int tile_rows, int tile_bytes) {
  return encode(matrix.data, {matrix.row_bytes, matrix.rows, matrix.planes}, matrix.row_bytes,
                matrix.rows * matrix.row_bytes, {tile_bytes, tile_rows, 1});
}

CUtensorMap tensor_map_of_boxes(const ByteMatrix& matrix, int tile_rows, int boxes) {
  return encode(matrix.data, {kSwizzledBytes, matrix.rows, matrix.row_bytes / kSwizzledBytes}, matrix.row_bytes,
                kSwizzledBytes, {kSwizzledBytes, tile_rows, boxes});
}

}  // namespace rankbench::cuda
