#pragma once

#include "kernels/device/device.hpp"
#include "results/schema/record.hpp"

namespace rankbench {

/// What limits a case, which decides what it is compared with.
enum class Limit { kMemory, kCompute, kLink };

struct Work {
  int64_t bytes = 0;  // of one launch
  int64_t flops = 0;
  int launches_per_sample = 1;
  Limit limit = Limit::kMemory;
  int64_t floor_bytes = 0;  // of a model's step: `bytes`, which are its weights, and the KV cache that it reads
};

/// Times launches on a device; in the `slow` drill, with a delay inside every sample.
class Stopwatch {
 public:
  explicit Stopwatch(Device& device, double delay_seconds = 0)
      : device_(&device),
        delay_seconds_(delay_seconds),
        delay_(delay_seconds > 0 ? device.prepare(Delay{delay_seconds}) : Launch()) {}

  [[nodiscard]] std::vector<double> time(int count, const Launch& untimed, const Launch& timed) const {
    return device_->time(count, untimed, delay_ ? in_sequence({timed, delay_}) : timed);
  }

  /// For a workload that keeps time itself.
  [[nodiscard]] double delay_seconds() const { return delay_seconds_; }

 private:
  Device* device_;
  double delay_seconds_;
  Launch delay_;
};

/// One case, built on one rank. Its constructor must not communicate, since another rank's may fail. The calls below
/// are made by all ranks of its team together, in this order.
class Workload {
 public:
  virtual ~Workload() = default;

  /// Asked again after the check, which may have learnt what depends on the data.
  [[nodiscard]] virtual Work work() const = 0;

  /// Runs what will be timed and compares its output with the reference; with `corrupt`, after damaging that output.
  virtual Check check(bool corrupt) = 0;

  /// Adds what is known without timing.
  virtual void describe(Record& /*record*/) const {}

  /// Seconds a launch.
  virtual std::vector<double> sample(const Stopwatch& stopwatch, int count) = 0;

  /// The samples that are kept, after those of the warm-up.
  virtual std::vector<double> measure(const Stopwatch& stopwatch, int trials) { return sample(stopwatch, trials); }

  /// The check once more, of what the timed launches left, if that is not what was checked before.
  virtual std::optional<Check> recheck() { return std::nullopt; }

  /// Adds what follows from `record.samples`, which by now are those of the team's slowest rank.
  virtual void conclude(Record& /*record*/, const Stopwatch& /*stopwatch*/) {}
};

/// The `corrupt` drill: flips the top exponent bit of the first f32 or BF16 value in device memory.
inline void damage_first_value(Device& device, void* values) {
  uint32_t word = 0;
  device.copy(&word, values, sizeof word);
  word ^= 0x40004000U;
  device.copy(values, &word, sizeof word);
}

}  // namespace rankbench
