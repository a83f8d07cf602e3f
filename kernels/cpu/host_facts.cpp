#include "kernels/cpu/host_facts.hpp"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>

#include "core/text.hpp"
#include "core/units.hpp"
#include "kernels/backends.hpp"

namespace rankbench {
namespace {

constexpr int kMostProcessors = 8192;

std::string first_line(const std::filesystem::path& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

/// The text after the last colon of the first line that starts with `key`.
std::string field_of(const char* path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return split(line, ':').back();
  }
  return "";
}

/// "49152K" or "1024 kB" in bytes; 0 for anything else.
int64_t kibibytes(const std::string& text) {
  return parse_integer(text.substr(0, text.find_first_not_of("0123456789"))).value_or(0) * kKiB;
}

}  // namespace

std::vector<int> allowed_processors() {
  std::vector<cpu_set_t> mask(kMostProcessors / CPU_SETSIZE);
  const size_t bytes = mask.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, mask.data()) != 0) return {0};
  std::vector<int> processors;
  for (int processor = 0; processor < kMostProcessors; ++processor) {
    if (CPU_ISSET_S(processor, bytes, mask.data())) processors.push_back(processor);
  }
  return processors;
}

namespace cpu {

std::string processor_name() {
  const std::string name = field_of("/proc/cpuinfo", "model name");
  return name.empty() ? "CPU" : name;
}

int64_t last_level_cache_bytes() {
  constexpr int64_t kWhenUnknown = 64 * kMiB;
  std::map<std::string, int64_t> size_by_sharers;
  for (const int processor : allowed_processors()) {
    for (int index = 4; index >= 0; --index) {
      const std::filesystem::path cache = fmt::format("/sys/devices/system/cpu/cpu{}/cache/index{}", processor, index);
      const int64_t size = kibibytes(first_line(cache / "size"));
      if (size == 0) continue;
      size_by_sharers[first_line(cache / "shared_cpu_list")] = size;
      break;
    }
  }
  int64_t total = 0;
  for (const auto& [sharers, size] : size_by_sharers) total += size;
  return total > 0 ? total : kWhenUnknown;
}

int64_t total_memory_bytes() { return kibibytes(field_of("/proc/meminfo", "MemTotal")); }

int64_t available_memory_bytes() {
  int64_t available = kibibytes(field_of("/proc/meminfo", "MemAvailable"));
  // A limit may be set on any group above ours, as Slurm does for the whole job.
  std::filesystem::path group = field_of("/proc/self/cgroup", "0::");
  for (bool at_root = false; !at_root; group = group.parent_path()) {
    const auto limit = parse_integer(first_line("/sys/fs/cgroup" / group.relative_path() / "memory.max"));
    available = std::min(available, limit.value_or(available));
    at_root = !group.has_relative_path();
  }
  return available;
}

}  // namespace cpu
}  // namespace rankbench
