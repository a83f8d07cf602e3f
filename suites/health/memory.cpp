// A pattern test of device memory. The whole range is written before any of it is read, so reads miss the cache.
#include <fmt/format.h>

#include <algorithm>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "kernels/device/array.hpp"
#include "kernels/memory/sweeps.hpp"
#include "suites/runner/suite.hpp"

namespace rankbench {
namespace {

constexpr double kShareOfFree = 0.9;
constexpr int64_t kMostCpuBytes = 64 * kMiB;
constexpr int kMostSamples = 21;  // each is a new pattern, and takes a GPU a tenth of a second or more

int64_t bytes_to_test(const DeviceBench& bench) {
  // Ranks that share memory allocate at the same time, so they go by their share of what was free at the start.
  const bool is_alone = bench.machine.on_gpus && !bench.shared;
  const auto free = static_cast<double>(is_alone ? bench.device.free_bytes() : bench.free_bytes);
  const int64_t bytes = static_cast<int64_t>(kShareOfFree * free) / kMiB * kMiB;
  if (bytes == 0) throw OutOfMemory("no memory is free to test");
  return bench.machine.on_gpus ? bytes : std::min(bytes, kMostCpuBytes);
}

class PatternTest final : public Workload {
 public:
  explicit PatternTest(const DeviceBench& bench)
      : device_(bench.device),
        key_(named_key(bench.options.seed, "pattern")),
        found_(device_, std::vector<health::Mismatches>(1)),
        memory_(device_, bytes_to_test(bench)) {}

  [[nodiscard]] Work work() const override { return {4 * memory_.bytes()}; }

  Check check(bool corrupt) override {
    test_next_pattern(corrupt);
    return result();
  }

  void describe(Record& record) const override { record.params.values["tested_bytes"] = memory_.bytes(); }

  std::vector<double> measure(const Stopwatch& stopwatch, int trials) override {
    return sample(stopwatch, std::min(trials, kMostSamples));
  }

  std::vector<double> sample(const Stopwatch& stopwatch, int count) override {
    return stopwatch.time(count, {}, [this] { test_next_pattern(false); });
  }

  std::optional<Check> recheck() override { return result(); }

 private:
  /// And its complement, so that every bit is read as 0 and as 1.
  void test_next_pattern(bool corrupt) {
    const uint64_t key = random_bits(key_, patterns_++);
    for (const bool complemented : {false, true}) {
      device_.prepare(health::WritePattern{memory_.range(), {key, complemented}})();
      if (corrupt && complemented) health::flip_bit(device_, memory_.range(), memory_.bytes() - 1);
      device_.prepare(health::ComparePattern{memory_.range(), {key, complemented}, found_.data()})();
    }
  }

  [[nodiscard]] Check result() const {
    const health::Mismatches found = found_.download().front();
    Comparison comparison("bit-exact", 0);
    comparison.require(found.words == 0,
                       fmt::format("{} read back wrong in {}, the first at offset {}; wrong bits {:#018x}",
                                   counted(found.words, "64-bit word"), format_bytes(memory_.bytes()),
                                   found.first_offset, found.bits));
    return comparison.result();
  }

  Device& device_;
  uint64_t key_;
  uint64_t patterns_ = 0;
  Array<health::Mismatches> found_;
  Array<uint8_t> memory_;
};

std::vector<Case> memory_cases(const RunOptions& /*options*/, const Machine& /*machine*/) {
  return {{.params = {{{"kind", "pattern"}}}, .wants_ceiling = false}};
}

std::unique_ptr<Workload> build_memory(const Case& /*item*/, const DeviceBench& bench) {
  return std::make_unique<PatternTest>(bench);
}

const SuiteRegistration kMemorySuite("memory", memory_cases, build_memory);

}  // namespace

}  // namespace rankbench
