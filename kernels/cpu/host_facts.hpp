// What Linux says about this machine's processor and memory.
#pragma once

#include <cstdint>
#include <string>

namespace rankbench::cpu {

std::string processor_name();

/// The sum over the distinct last-level caches of the processors in the affinity mask.
int64_t last_level_cache_bytes();

int64_t total_memory_bytes();

/// What can be allocated without swapping, within any limit on this process's control group.
int64_t available_memory_bytes();

}  // namespace rankbench::cpu
