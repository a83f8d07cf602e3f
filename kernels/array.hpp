#pragma once

#include <vector>

#include "kernels/device.hpp"

namespace rankbench {

/// Device memory for `size` values. Copies of an Array share it.
template <class T>
class Array {
 public:
  Array() = default;

  /// Starts with every bit set, which is NaN in every float format: a value that nothing wrote cannot pass a check.
  Array(Device& device, int64_t size, MemoryKind kind = MemoryKind::kDevice)
      : device_(&device), size_(size), memory_(device.allocate(bytes(), kind)) {
    fill_bytes(0xFF);
  }

  Array(Device& device, const std::vector<T>& values) : Array(device, std::ssize(values)) { upload(values); }

  [[nodiscard]] T* data() const { return static_cast<T*>(memory_.get()); }
  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] int64_t bytes() const { return size_ * int64_t{sizeof(T)}; }
  [[nodiscard]] MemoryRange range() const { return {data(), bytes()}; }

  void fill_bytes(uint8_t byte) const { device_->fill(data(), byte, bytes()); }

  void upload(const std::vector<T>& values, int64_t first = 0) const {
    device_->copy(data() + first, values.data(), std::ssize(values) * int64_t{sizeof(T)});
  }

  [[nodiscard]] std::vector<T> download(int64_t first, int64_t count) const {
    std::vector<T> values(static_cast<size_t>(count));
    device_->copy(values.data(), data() + first, count * int64_t{sizeof(T)});
    return values;
  }

  [[nodiscard]] std::vector<T> download() const { return download(0, size_); }

 private:
  Device* device_ = nullptr;
  int64_t size_ = 0;
  std::shared_ptr<void> memory_;
};

/// A synthetic row-major tensor in a dense format whose elements are as wide as T.
template <class T>
Array<T> synthetic_array(Device& device, Format format, const Synthetic& source, int64_t rows, int cols) {
  Array<T> array(device, rows * format.row_bytes(cols) / int64_t{sizeof(T)});
  device.run(Synthesize{.format = format, .source = source, .rows = rows, .cols = cols, .blocks = array.data()});
  return array;
}

inline std::vector<double> widen(const std::vector<float>& values) { return {values.begin(), values.end()}; }

inline std::vector<double> widen(const std::vector<Bf16Bits>& values) {
  std::vector<double> wide;
  wide.reserve(values.size());
  for (const Bf16Bits bits : values) wide.push_back(bf16_to_float(bits));
  return wide;
}

}  // namespace rankbench
