#include "kernels/health/sweeps.hpp"

#include "kernels/cpu/threads.hpp"
#include "kernels/health/on_gpu.hpp"

namespace rankbench::health {
namespace {

constexpr int64_t kWordBytes = sizeof(uint64_t);

/// The memory may hold any type.
uint64_t word_at(MemoryRange range, int64_t index) {
  uint64_t word = 0;
  memcpy(&word, static_cast<const uint8_t*>(range.start) + index * kWordBytes, sizeof word);
  return word;
}

}  // namespace

void write_pattern(Device& device, MemoryRange range, Pattern pattern) {
  if (device.info().is_gpu()) return on_gpu::write_pattern(device.lend_stream(), range, pattern);
  cpu::in_parallel(device.info().processors, range.bytes / kWordBytes, [range, pattern](cpu::Range part) {
    for (int64_t index = part.begin; index < part.end; ++index) {
      const uint64_t word = pattern.word(index);
      memcpy(static_cast<uint8_t*>(range.start) + index * kWordBytes, &word, sizeof word);
    }
  });
}

void compare_pattern(Device& device, MemoryRange range, Pattern pattern, Mismatches* found) {
  if (device.info().is_gpu()) return on_gpu::compare_pattern(device.lend_stream(), range, pattern, found);
  std::vector<Mismatches> by_thread(device.info().processors);
  cpu::in_parallel(device.info().processors, range.bytes / kWordBytes, [&](cpu::Range part) {
    Mismatches own;
    for (int64_t index = part.begin; index < part.end; ++index) own.compare(pattern, index, word_at(range, index));
    by_thread[part.part] = own;
  });
  for (const Mismatches& own : by_thread) found->add(own);
}

void add_digest(Device& device, MemoryRange range, uint64_t* sum) {
  if (device.info().is_gpu()) return on_gpu::add_digest(device.lend_stream(), range, sum);
  *sum += digest_on_host(range);
}

uint64_t digest_on_host(MemoryRange range) {
  uint64_t sum = 0;
  for (int64_t index = 0; index < range.bytes / kWordBytes; ++index) sum += digest_term(index, word_at(range, index));
  return sum;
}

void flip_bit(Device& device, MemoryRange range, int64_t offset) {
  uint8_t* place = static_cast<uint8_t*>(range.start) + offset;
  uint8_t byte = 0;
  device.copy(&byte, place, 1);
  byte ^= 1U;
  device.copy(place, &byte, 1);
}

}  // namespace rankbench::health
