// The CUDA side of sweeps.hpp and repeatable_gemm.hpp. C++17.
#pragma once

#include "kernels/health/words.hpp"
#include "kernels/launch.hpp"
#include "kernels/operations.hpp"

namespace rankbench {
class Device;
}  // namespace rankbench

namespace rankbench::health::on_gpu {

void write_pattern(void* stream, MemoryRange range, Pattern pattern);
void compare_pattern(void* stream, MemoryRange range, Pattern pattern, Mismatches* found);
void add_digest(void* stream, MemoryRange range, uint64_t* sum);
Launch prepare_repeatable(Device& device, const Gemm& op);

}  // namespace rankbench::health::on_gpu
