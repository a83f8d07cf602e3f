// The metrics that reports and verdicts read. results/run.schema.json says what each means.
#pragma once

#include <string_view>

#include "core/units.hpp"

namespace rankbench {

struct Metric {
  const char* key;
  Dimension dimension = Dimension::kCount;

  bool operator==(const Metric& other) const { return std::string_view(key) == other.key; }
};

namespace metric {
constexpr Metric kBytesPerSecond{"bytes_per_second", Dimension::kByteRate};
constexpr Metric kFlopsPerSecond{"flops_per_second", Dimension::kFlopRate};
constexpr Metric kTokensPerSecond{"tokens_per_second", Dimension::kTokenRate};
constexpr Metric kTokensPerSecondPerGpu{"tokens_per_second_per_gpu", Dimension::kTokenRate};
constexpr Metric kOutputTokensPerSecondPerGpu{"output_tokens_per_second_per_gpu", Dimension::kTokenRate};
constexpr Metric kTtftP50Seconds{"ttft_p50_seconds", Dimension::kTime};
constexpr Metric kTtftP99Seconds{"ttft_p99_seconds", Dimension::kTime};
constexpr Metric kTpotP50Seconds{"tpot_p50_seconds", Dimension::kTime};
constexpr Metric kTpotP99Seconds{"tpot_p99_seconds", Dimension::kTime};
constexpr Metric kGapP50Seconds{"token_gap_p50_seconds", Dimension::kTime};
constexpr Metric kGapP99Seconds{"token_gap_p99_seconds", Dimension::kTime};
constexpr Metric kRequests{"requests"};
constexpr Metric kAlgbw{"algbw", Dimension::kByteRate};
constexpr Metric kBusbw{"busbw", Dimension::kByteRate};
constexpr Metric kCeiling{"ceiling", Dimension::kByteRate};
constexpr Metric kShareOfCeiling{"share_of_ceiling", Dimension::kFraction};
constexpr Metric kShareOfCopy{"share_of_copy", Dimension::kFraction};
constexpr Metric kSmClockHz{"sm_clock_hz", Dimension::kFrequency};
constexpr Metric kDeviceBytes{"device_bytes", Dimension::kSize};
constexpr Metric kCompressionRatio{"compression_ratio"};
constexpr Metric kRmsError{"rms_error", Dimension::kFraction};
constexpr Metric kSpeedupOverLoop{"speedup_over_loop"};
constexpr Metric kComputeSeconds{"compute_seconds", Dimension::kTime};
constexpr Metric kLoopbackSeconds{"loopback_seconds", Dimension::kTime};
constexpr Metric kProjectedSeconds{"projected_seconds", Dimension::kTime};
constexpr Metric kFloorSeconds{"floor_seconds", Dimension::kTime};
constexpr Metric kRecurrentShare{"recurrent_share", Dimension::kFraction};
constexpr Metric kHeadSeconds{"head_seconds", Dimension::kTime};
constexpr Metric kProjectionSeconds{"projection_seconds", Dimension::kTime};
constexpr Metric kAttentionSeconds{"attention_seconds", Dimension::kTime};
constexpr Metric kMlpSeconds{"mlp_seconds", Dimension::kTime};
constexpr Metric kAllReduceSeconds{"all_reduce_seconds", Dimension::kTime};
constexpr Metric kCommunicationShare{"communication_share", Dimension::kFraction};
constexpr Metric kCollectivesPerToken{"collectives_per_token"};
constexpr Metric kDistinctExperts{"distinct_experts"};
constexpr Metric kLogitError{"logit_error", Dimension::kFraction};
constexpr Metric kMemoryBytes{"memory_bytes", Dimension::kSize};
constexpr Metric kPeakMemoryBytes{"peak_memory_bytes", Dimension::kSize};
constexpr Metric kSoakedSeconds{"soaked_seconds", Dimension::kTime};
constexpr Metric kThermalSlowdownSeconds{"thermal_slowdown_seconds", Dimension::kTime};
constexpr Metric kHardwareSlowdownSeconds{"hardware_slowdown_seconds", Dimension::kTime};
constexpr Metric kNewEccErrors{"new_ecc_errors"};
constexpr Metric kMedianTemperatureCelsius{"median_temperature_celsius", Dimension::kTemperature};
constexpr Metric kMaxTemperatureCelsius{"max_temperature_celsius", Dimension::kTemperature};
constexpr Metric kMedianPowerWatts{"median_power_watts", Dimension::kPower};
constexpr Metric kMedianSmClockHz{"median_sm_clock_hz", Dimension::kFrequency};
}  // namespace metric

}  // namespace rankbench
