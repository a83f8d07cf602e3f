// Quantities as people read them: three significant digits and decimal prefixes.
#pragma once

#include <cstdint>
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

}  // namespace rankbench
