#include "kernels/matrix.hpp"

#include <algorithm>
#include <stdexcept>

namespace rankbench {

Matrix::Matrix(Device& device, Format format, int64_t rows, int cols) : device_(&device) {
  static_cast<void>(format.row_bytes(cols));  // refuses a width that the block does not divide
  packed_ = Array<uint8_t>(device, device.packed_bytes(format, rows, cols));
  if (format.has_row_scales()) row_scales_ = Array<float>(device, rows);
  view_ = {format, rows, cols, packed_.data(), row_scales_.data()};
}

Matrix::Matrix(Device& device, Format format, int64_t rows, int cols, const Synthetic& source)
    : Matrix(device, format, rows, cols) {
  synthesize(0, rows, source);
}

void Matrix::synthesize(int64_t first_row, int64_t rows, const Synthetic& source) {
  const int64_t row_bytes = view_.format.row_bytes(view_.cols);
  const int64_t batch = std::clamp<int64_t>(kStagingBytes / row_bytes, 1, rows);
  const std::shared_ptr<void> staging = device_->allocate(batch * row_bytes, MemoryKind::kDevice);
  for (int64_t done = 0; done < rows; done += batch) {
    const int64_t count = std::min(batch, rows - done);
    float* scales = view_.row_scales != nullptr ? view_.row_scales + first_row + done : nullptr;
    device_->run(Synthesize{view_.format, source, done, count, view_.cols, staging.get(), scales});
    device_->run(Pack{staging.get(), first_row + done, count, view_});
  }
}

void Matrix::upload(const std::vector<uint8_t>& blocks, const std::vector<float>& row_scales) {
  if (std::ssize(blocks) != view_.rows * view_.format.row_bytes(view_.cols) ||
      std::ssize(row_scales) != row_scales_.size()) {
    throw std::invalid_argument("the uploaded weights do not have the matrix's size");
  }
  const Array<uint8_t> staging(*device_, blocks);
  device_->run(Pack{staging.data(), 0, view_.rows, view_});
  if (!row_scales.empty()) row_scales_.upload(row_scales);
}

Matrix Matrix::clone() const {
  Matrix copy(*device_, view_.format, view_.rows, view_.cols);
  device_->copy(copy.packed_.data(), packed_.data(), packed_.bytes());
  if (row_scales_.size() > 0) device_->copy(copy.row_scales_.data(), row_scales_.data(), row_scales_.bytes());
  return copy;
}

}  // namespace rankbench
