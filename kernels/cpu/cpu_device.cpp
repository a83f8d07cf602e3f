#include <fmt/format.h>
#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <cstring>

#include "core/errors.hpp"
#include "core/units.hpp"
#include "kernels/backends.hpp"
#include "kernels/cpu/host_facts.hpp"
#include "kernels/cpu/prepare.hpp"
#include "kernels/cpu/threads.hpp"
#include "kernels/providers/providers.hpp"

namespace rankbench {
namespace {

constexpr int64_t kHugePage = 2 * kMiB;

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(cpu::Cores cores)
      : cores_(cores),
        info_{.kind = "cpu",
              .name = cpu::processor_name(),
              .processors = cores.threads,
              .memory_bytes = cpu::total_memory_bytes(),
              .cache_bytes = cpu::last_level_cache_bytes(),
              .details = cpu::describe_providers()} {
    info_.details["instructions"] = cores.kernels->name;
  }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }
  [[nodiscard]] int64_t free_bytes() const override { return cpu::available_memory_bytes(); }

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

  [[nodiscard]] int64_t packed_bytes(Format format, int64_t rows, int cols) const override {
    return rows * format.row_bytes(cols);
  }

  [[nodiscard]] int64_t weight_row_bytes(Format format, int cols) const override { return format.row_bytes(cols); }

  Launch prepare(const Operation& operation) override {
    return std::visit([&](const auto& op) { return cpu::prepare(cores_, op); }, operation);
  }

  [[nodiscard]] const cpu::Cores* cores() const override { return &cores_; }

  Launch record(std::vector<Launch> launches) override { return in_sequence(std::move(launches)); }

  void* lend_stream() override { return nullptr; }

  std::vector<double> time(int count, const Launch& untimed, const Launch& timed) override {
    std::vector<double> seconds(count);
    for (double& sample : seconds) {
      if (untimed) untimed();
      const auto start = std::chrono::steady_clock::now();
      timed();
      sample = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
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

std::unique_ptr<Device> open_cpu(int threads, CpuKernels kernels) {
  const cpu::RowKernels* fastest = kernels == CpuKernels::kFastest ? cpu::avx2_kernels() : nullptr;
  return std::make_unique<CpuDevice>(cpu::Cores{threads, fastest != nullptr ? fastest : &cpu::portable_kernels()});
}

}  // namespace rankbench
