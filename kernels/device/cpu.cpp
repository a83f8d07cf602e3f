// A rank's CPU cores as a Device, and what Linux says of them and their memory.
#include "kernels/device/cpu.hpp"

#include <cblas.h>
#include <fmt/format.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "kernels/gemm/providers.hpp"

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

std::string processor_name() {
  const std::string name = field_of("/proc/cpuinfo", "model name");
  return name.empty() ? "CPU" : name;
}

/// The sum over the distinct last-level caches of the processors in the affinity mask.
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

/// What can be allocated without swapping, within any limit on this process's control group.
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

constexpr int64_t kHugePage = 2 * kMiB;

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(cpu::Cores cores)
      : cores_(cores),
        info_{.kind = "cpu",
              .name = processor_name(),
              .processors = cores.threads,
              .memory_bytes = total_memory_bytes(),
              .cache_bytes = last_level_cache_bytes(),
              .details = cpu::describe_providers()} {
    info_.details["instructions"] = cores.kernels->name;
  }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  [[nodiscard]] int64_t free_bytes() const override { return available_memory_bytes(); }

  std::shared_ptr<void> allocate(int64_t bytes, MemoryKind /*kind*/) override {
    const bool large = bytes >= kHugePage;
    const int64_t alignment = large ? kHugePage : 256;
    // Linux grants more than it has, and kills the process that touches it.
    void* memory = large && bytes > free_bytes() ? nullptr : std::aligned_alloc(alignment, round_up(bytes, alignment));
    if (memory == nullptr) {
      throw OutOfMemory(
          fmt::format("out of memory: {} wanted, {} free", format_bytes(bytes), format_bytes(free_bytes())));
    }
    if (large) madvise(memory, bytes, MADV_HUGEPAGE);
    return {memory, std::free};
  }

  void copy(void* to, const void* from, int64_t bytes) override { std::memcpy(to, from, bytes); }

  /// Threaded, so that each page is first touched near the thread that will read it.
  void fill(void* to, uint8_t byte, int64_t bytes) override {
    cpu::in_parallel(bytes >= kMiB ? cores_.threads : 1, bytes, [&](cpu::Range part) {
      std::memset(static_cast<uint8_t*>(to) + part.begin, byte, part.end - part.begin);
    });
  }

  [[nodiscard]] const cpu::Cores* cores() const override { return &cores_; }

  Launch record(std::vector<Launch> launches) override { return in_sequence(std::move(launches)); }

  Stream stream() override { return nullptr; }

  std::vector<double> time(int count, const Launch& untimed, const Launch& timed) override {
    std::vector<double> seconds(count);
    for (double& sample : seconds) {
      if (untimed) untimed();
      const auto start = Clock::now();
      timed();
      sample = seconds_since(start);
    }
    return seconds;
  }

  void synchronize() override {}

  [[nodiscard]] std::optional<double> clock_hz() const override { return std::nullopt; }

 private:
  cpu::Cores cores_;
  DeviceInfo info_;
};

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

std::unique_ptr<Device> open_cpu(int threads, Kernels kernels) {
  openblas_set_num_threads(1);  // the threads are ours, sized from the affinity mask
  const cpu::RowKernels* fastest = kernels == Kernels::kFastest ? cpu::avx2_kernels() : nullptr;
  return std::make_unique<CpuDevice>(cpu::Cores{threads, fastest != nullptr ? fastest : &cpu::portable_kernels()});
}

Launch cpu::prepare(Cores /*cores*/, const Delay& op) {
  return [op] {
    const auto end = Clock::now() + std::chrono::duration<double>(op.seconds);
    while (Clock::now() < end) {
    }
  };
}

}  // namespace rankbench
