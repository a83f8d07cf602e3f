// Some rows or columns of a matrix on a device, in fp64.
#pragma once

#include <algorithm>
#include <numeric>

#include "core/random.hpp"
#include "kernels/array.hpp"

namespace rankbench {

using Picks = std::vector<int64_t>;
using Lines = std::vector<std::vector<double>>;

/// All of 0 to `size` if they are few; otherwise the first, the last, and one from each stretch between.
inline Picks pick_among(int64_t size, int64_t most, uint64_t key) {
  Picks picks(std::min(size, most));
  const int64_t count = std::ssize(picks);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = size * i / count;
    picks[i] = first + static_cast<int64_t>(random_bits(key, i) % (size * (i + 1) / count - first));
  }
  picks.front() = 0;
  picks.back() = size - 1;
  return picks;
}

template <class T>
struct SampledMatrix {
  Array<T> array;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t first = 0;  // its place in the array

  [[nodiscard]] Lines take_rows(const Picks& picks) const {
    Lines lines;
    for (const int64_t row : picks) lines.push_back(widen(array.download(first + row * cols, cols)));
    return lines;
  }

  [[nodiscard]] Lines take(const Picks& row_picks, const Picks& col_picks) const {
    Lines lines;
    for (const std::vector<double>& row : take_rows(row_picks)) {
      std::vector<double>& line = lines.emplace_back();
      for (const int64_t col : col_picks) line.push_back(row[col]);
    }
    return lines;
  }
};

/// Columns are picked on the host, from pieces of the whole matrix that pass through pinned memory.
class ColumnReader {
 public:
  explicit ColumnReader(Device& device) : device_(device), piece_(device, kPieceValues, MemoryKind::kPinnedHost) {}

  /// A line for each column.
  [[nodiscard]] Lines take(const SampledMatrix<Bf16Bits>& matrix, const Picks& picks) const {
    Lines lines(picks.size(), std::vector<double>(matrix.rows));
    const int64_t rows_a_piece = kPieceValues / matrix.cols;
    for (int64_t first = 0; first < matrix.rows; first += rows_a_piece) {
      const int64_t rows = std::min(rows_a_piece, matrix.rows - first);
      device_.copy(piece_.data(), matrix.array.data() + matrix.first + first * matrix.cols,
                   rows * matrix.cols * int64_t{sizeof(Bf16Bits)});
      for (int64_t row = 0; row < rows; ++row) {
        for (size_t i = 0; i < picks.size(); ++i)
          lines[i][first + row] = bf16_to_float(piece_.data()[row * matrix.cols + picks[i]]);
      }
    }
    return lines;
  }

 private:
  static constexpr int64_t kPieceValues = 1 << 21;  // many of the widest rows

  Device& device_;
  Array<Bf16Bits> piece_;
};

inline double dot_of(const std::vector<double>& left, const std::vector<double>& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

/// result[i][j] = left[i] . right[j]
inline Lines products_of(const Lines& left, const Lines& right) {
  Lines lines;
  for (const std::vector<double>& row : left) {
    std::vector<double>& line = lines.emplace_back();
    for (const std::vector<double>& column : right) line.push_back(dot_of(row, column));
  }
  return lines;
}

}  // namespace rankbench
