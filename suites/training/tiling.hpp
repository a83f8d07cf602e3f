// Large operands as a small pattern, repeated: the host then knows every value without making or fetching them all.
#pragma once

#include "kernels/array.hpp"
#include "suites/runner/replay.hpp"

namespace rankbench {

/// `size` values: the pattern again and again, the last time in part.
template <class T>
Array<T> repeat_pattern(Device& device, const std::vector<T>& pattern, int64_t size) {
  Array<T> array(device, size);
  int64_t done = std::min<int64_t>(size, std::ssize(pattern));
  device.copy(array.data(), pattern.data(), done * int64_t{sizeof(T)});
  for (; done < size; done *= 2) {
    device.copy(array.data() + done, array.data(), std::min(done, size - done) * int64_t{sizeof(T)});
  }
  return array;
}

template <class T>
Array<T> clone(Device& device, const Array<T>& array) {
  Array<T> copy(device, array.size());
  device.copy(copy.data(), array.data(), array.bytes());
  return copy;
}

/// Every turn has its own outputs to check, so where many would be needed, a few are evicted before each sample
/// instead. On a CPU one launch is long enough to be a sample.
inline Rotation rotation_of_long_launches(const DeviceInfo& device, int64_t bytes_a_turn) {
  constexpr int kMostTurns = 24;
  if (!device.is_gpu()) return {1, 1, true};
  const Rotation rotation = plan_rotation(device, bytes_a_turn, 2);
  return rotation.turns <= kMostTurns ? rotation : Rotation{kMostTurns, kMostTurns, true};
}

}  // namespace rankbench
