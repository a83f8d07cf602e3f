#pragma once

#include "kernels/array.hpp"

namespace rankbench {

/// Owns a weight matrix in its device's layout. Copies of a Matrix share the memory; `clone` does not.
class Matrix {
 public:
  /// The most that `synthesize` borrows while it works.
  static constexpr int64_t kStagingBytes = 64 << 20;

  Matrix() = default;
  Matrix(Device& device, Format format, int64_t rows, int cols);
  Matrix(Device& device, Format format, int64_t rows, int cols, const Synthetic& source);

  /// Fills `rows` rows, from `first_row` on, with the start of the source's window.
  void synthesize(int64_t first_row, int64_t rows, const Synthetic& source);

  /// Takes every row in file layout, and for FP8 a scale for each.
  void upload(const std::vector<uint8_t>& blocks, const std::vector<float>& row_scales);

  [[nodiscard]] Matrix clone() const;
  [[nodiscard]] const MatrixView& view() const { return view_; }
  [[nodiscard]] std::vector<MemoryRange> ranges() const { return {packed_.range(), row_scales_.range()}; }

 private:
  Device* device_ = nullptr;
  Array<uint8_t> packed_;
  Array<float> row_scales_;
  MatrixView view_;
};

}  // namespace rankbench
