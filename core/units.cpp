#include "core/units.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>

namespace rankbench {
namespace {

// A value from here up would round to four digits.
constexpr double kNextPrefix = 999.5;

std::string three_digits(double value) {
  const double size = std::abs(value);
  if (size == 0 || size >= 99.95) return fmt::format("{:.0f}", value);
  return fmt::format("{:.{}f}", value, size >= 9.995 ? 1 : 2);
}

template <size_t N>
std::string with_prefix(double value, const std::array<const char*, N>& prefixes, std::string_view unit) {
  size_t step = 0;
  for (; step + 1 < N && std::abs(value) >= kNextPrefix; ++step) value /= 1000;
  return fmt::format("{} {}{}", three_digits(value), prefixes[step], unit);
}

}  // namespace

std::string format_quantity(double value, std::string_view unit) {
  return with_prefix(value, std::array{"", "k", "M", "G", "T", "P"}, unit);
}

std::string format_seconds(double seconds) { return with_prefix(seconds * 1e9, std::array{"n", "u", "m", ""}, "s"); }

std::string format_percent(double fraction) {
  return fmt::format("{:.{}f}%", fraction * 100, std::abs(fraction) < 0.1 ? 1 : 0);
}

std::string format_duration(double seconds) {
  if (seconds < 180) return fmt::format("{:.0f} s", seconds);
  return seconds < 3 * 3600 ? fmt::format("{:.0f} min", seconds / 60) : fmt::format("{:.1f} h", seconds / 3600);
}

}  // namespace rankbench
