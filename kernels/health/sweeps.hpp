// Passes over a range of device memory, a multiple of 16 bytes. They only enqueue, and add to results on the device.
#pragma once

#include "kernels/device.hpp"
#include "kernels/health/words.hpp"

namespace rankbench::health {

void write_pattern(Device& device, MemoryRange range, Pattern pattern);
void compare_pattern(Device& device, MemoryRange range, Pattern pattern, Mismatches* found);
void add_digest(Device& device, MemoryRange range, uint64_t* sum);

/// Of host memory, at once.
uint64_t digest_on_host(MemoryRange range);

/// The least damage there is, for drills: flips the lowest bit of one byte, after the queued work.
void flip_bit(Device& device, MemoryRange range, int64_t offset);

}  // namespace rankbench::health
