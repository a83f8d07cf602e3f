// Quantities as people read them, and as they write them in plans, criteria and flags.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace rankbench {

constexpr int64_t kKiB = 1024;
constexpr int64_t kMiB = 1024 * kKiB;
constexpr int64_t kGiB = 1024 * kMiB;

std::string format_quantity(double value, std::string_view unit);
std::string format_seconds(double seconds);
std::string format_percent(double fraction);

inline std::string format_bytes(int64_t bytes) { return format_quantity(static_cast<double>(bytes), "B"); }

/// Roughly, as in "90 s", "12 min" or "7.5 h".
std::string format_duration(double seconds);

enum class Dimension {
  kByteRate,
  kFlopRate,
  kTokenRate,
  kFraction,
  kTime,
  kSize,
  kLineRate,
  kPower,
  kFrequency,
  kTemperature,
  kCount
};

/// In base units; a line rate is written in bits, and kept in bytes, a second. Empty for a bare number, a negative one,
/// or a unit of another dimension.
std::optional<double> parse_quantity(std::string_view text, Dimension dimension);

/// Text that `parse_quantity` reads back, to four digits: "2.8TB/s".
std::string spell_quantity(double value, Dimension dimension);

/// For a refusal: "a time with its unit (ns, us, µs, ms, s, min, h)".
std::string describe(Dimension dimension);

/// "B/s", "FLOP/s", "tok/s", "", "s", "B", "W".
const char* base_unit(Dimension dimension);

using Clock = std::chrono::steady_clock;
inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

}  // namespace rankbench
