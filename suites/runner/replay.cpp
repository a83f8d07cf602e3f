#include "suites/runner/replay.hpp"

#include <algorithm>
#include <array>

#include "core/units.hpp"
#include "kernels/array.hpp"

namespace rankbench {

Rotation plan_rotation(const DeviceInfo& device, int64_t bytes_a_turn, int least_turns) {
  constexpr int64_t kGpuSampleBytes = 8 * kGiB;
  constexpr int64_t kCpuSampleBytes = 16 * kMiB;
  constexpr int64_t kMostLaunches = 512;
  constexpr int64_t kMostTurns = 1024;
  const int64_t turns = std::max<int64_t>(least_turns, ceil_div(kCacheTurnovers * device.cache_bytes, bytes_a_turn));
  if (turns > kMostTurns) return {kMostTurns, kMostTurns, true};
  if (device.is_gpu()) {
    const int64_t rotations = std::max<int64_t>(1, std::min(kGpuSampleBytes / bytes_a_turn, kMostLaunches) / turns);
    return {static_cast<int>(turns), static_cast<int>(turns * rotations)};
  }
  const int64_t launches = std::clamp<int64_t>(kCpuSampleBytes / bytes_a_turn, 1, kMostLaunches);
  return {static_cast<int>(round_up(turns, launches)), static_cast<int>(launches)};
}

void Replay::arrange(Work work, std::vector<Launch> turns, std::vector<MemoryRange> outputs) {
  work_ = work;
  turns_ = std::move(turns);
  outputs_ = std::move(outputs);
}

int Replay::fastest_geometry(const std::function<std::vector<Launch>(int geometry)>& turns_with) const {
  constexpr size_t kLeastLaunches = 24;  // a chain of them takes a few to find its rhythm
  constexpr int kSamples = 5;
  if (!device_.info().is_gpu()) return 0;
  std::vector<double> seconds;
  for (int geometry = 0; geometry < kGeometries; ++geometry) {
    const std::vector<Launch> turns = turns_with(geometry);
    const std::vector<Launch> rotations(ceil_div(kLeastLaunches, turns.size()), in_sequence(turns));
    seconds.push_back(median(device_.time(kSamples, between_samples_, device_.record(rotations))));
  }
  return static_cast<int>(std::min_element(seconds.begin(), seconds.end()) - seconds.begin());
}

Check Replay::check(bool corrupt) {
  turns_.front()();  // libraries connect and load at first use, which they should not do inside a recording
  for (size_t first = 0; first < turns_.size(); first += work_.launches_per_sample) {
    std::vector<Launch> launches(work_.launches_per_sample);
    for (size_t i = 0; i < launches.size(); ++i) launches[i] = turns_[(first + i) % turns_.size()];
    samples_.push_back(device_.record(std::move(launches)));
  }
  for (const MemoryRange& output : outputs_) device_.fill(output.start, 0xFF, output.bytes);
  for (const Launch& recorded : samples_) recorded();
  device_.synchronize();
  if (corrupt) damage_first_value(device_, outputs_.front().start);
  checked_checksum_ = checksum_of_outputs();
  return compare();
}

std::optional<Check> Replay::recheck() {
  return checksum_of_outputs() == checked_checksum_ ? std::nullopt : std::optional(compare());
}

uint32_t Replay::checksum_of_outputs() const {
  const Array<uint32_t> parts(device_, kChecksumParts);
  uint32_t sum = 0;
  for (const MemoryRange& output : outputs_) {
    const int64_t words = output.bytes / 16 * 4;
    device_.run(ReadWords{static_cast<const uint32_t*>(output.start), words, parts.data()});
    for (const uint32_t part : parts.download()) sum += part;
    std::array<uint32_t, 4> rest{};
    device_.copy(rest.data(), static_cast<const uint32_t*>(output.start) + words, output.bytes - 4 * words);
    for (const uint32_t word : rest) sum += word;
  }
  return sum;
}

std::vector<double> Replay::sample(const Stopwatch& stopwatch, int count) {
  std::vector<double> seconds =
      stopwatch.time(count, between_samples_, [this] { samples_[next_sample_++ % samples_.size()](); });
  for (double& sample : seconds) sample /= work_.launches_per_sample;
  return seconds;
}

}  // namespace rankbench
