// Workloads that time the same launches again and again, rotating through copies of their data to keep it cold.
#pragma once

#include <algorithm>
#include <cmath>

#include "suites/runner/workload.hpp"

namespace rankbench {

struct Rotation {
  int turns = 1;  // launches, each on data of its own, before the first comes round again
  int launches_per_sample = 1;
  bool evicts = false;  // the data is too small to push itself out of the cache, and is evicted before each sample
};

/// Enough turns to read kCacheTurnovers caches' worth. On a GPU a sample is whole rotations, a few milliseconds of
/// them. On a CPU it is a stretch of one, and the next sample goes on from there.
Rotation plan_rotation(const DeviceInfo& device, int64_t bytes_a_turn, int least_turns = 1);

class Replay : public Workload {
 public:
  [[nodiscard]] Work work() const final { return work_; }
  Check check(bool corrupt) final;
  std::vector<double> sample(const Stopwatch& stopwatch, int count) final;
  std::optional<Check> recheck() final;

 protected:
  explicit Replay(Device& device) : device_(device) {}

  /// Call once, from the constructor. `outputs` is everything the launches write; the drill damages the first.
  void arrange(Work work, std::vector<Launch> turns, std::vector<MemoryRange> outputs);

  /// For a rotation that evicts.
  void evict_before_samples(std::vector<MemoryRange> weights) {
    between_samples_ = device_.prepare(Evict{std::move(weights)});
  }

  /// Untimed.
  void run_before_samples(Launch launch) { between_samples_ = std::move(launch); }

  /// The one of kGeometries whose turns run fastest.
  [[nodiscard]] int fastest_geometry(const std::function<std::vector<Launch>(int geometry)>& turns_with) const;

  /// Compares the outputs of every turn with the reference.
  [[nodiscard]] virtual Check compare() const = 0;

  [[nodiscard]] Device& device() const { return device_; }

 private:
  [[nodiscard]] uint32_t checksum_of_outputs() const;

  Device& device_;
  Work work_;
  std::vector<Launch> turns_;
  std::vector<MemoryRange> outputs_;
  Launch between_samples_;
  std::vector<Launch> samples_;  // recorded; together they take every turn
  size_t next_sample_ = 0;
  uint32_t checked_checksum_ = 0;
};

/// Requires that no value was left unwritten, which comparing a sample of them would not show.
template <class T>
void require_finite(Comparison& comparison, const std::vector<T>& values) {
  const auto is_finite = [](T value) {
    if constexpr (std::is_same_v<T, Bf16Bits>) return std::isfinite(bf16_to_float(value));
    return std::isfinite(value);
  };
  comparison.require(std::all_of(values.begin(), values.end(), is_finite),
                     "an output is not finite, or was never written");
}

}  // namespace rankbench
