#include "core/units.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <vector>

#include "core/text.hpp"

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

struct Unit {
  std::string name;
  double size;
};

struct Units {
  const char* what;
  const char* base;
  std::vector<Unit> known;
};

const Units& units_of(Dimension dimension) {
  static const std::array<Units, 11> kUnits{
      {{"bytes (not bits) a second",
        "B/s",
        {{"B/s", 1}, {"MB/s", 1e6}, {"GB/s", 1e9}, {"TB/s", 1e12}, {"GiB/s", 0x1p30}}},
       {"operations a second",
        "FLOP/s",
        {{"FLOP/s", 1}, {"GFLOP/s", 1e9}, {"TFLOP/s", 1e12}, {"PFLOP/s", 1e15}, {"TFLOPS", 1e12}}},
       {"tokens a second", "tok/s", {{"tok/s", 1}}},
       {"a percentage under 100", "", {{"%", 0.01}}},
       {"a time", "s", {{"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"min", 60}, {"h", 3600}}},
       {"a size", "B", {{"B", 1}, {"MB", 1e6}, {"GB", 1e9}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}}},
       {"bits (not bytes) a second",
        "B/s",
        {{"Gb/s", 1e9 / 8}, {"Gbps", 1e9 / 8}, {"Gbit/s", 1e9 / 8}, {"Gb/sec", 1e9 / 8}, {"Tb/s", 1e12 / 8}}},
       {"a power", "W", {{"W", 1}, {"kW", 1e3}}},
       {"a frequency", "Hz", {{"Hz", 1}, {"MHz", 1e6}, {"GHz", 1e9}}},
       {"a temperature", "°C", {{"°C", 1}}},
       {"a count", "", {{"", 1}}}}};
  return kUnits.at(static_cast<size_t>(dimension));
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

std::optional<double> parse_quantity(std::string_view text, Dimension dimension) {
  const size_t end = std::min(text.find_first_not_of("0123456789.eE+-"), text.size());
  const std::optional<double> number = parse_finite(text.substr(0, end));
  const std::string name = split(text.substr(end), '\0').front();
  // Letter case is free except for the b: Gb/s is an eighth of GB/s.
  if (!number || *number < 0 || name.find(dimension == Dimension::kLineRate ? 'B' : 'b') != std::string::npos)
    return std::nullopt;
  for (const Unit& unit : units_of(dimension).known) {
    if (lower_case(unit.name) != lower_case(name)) continue;
    if (dimension != Dimension::kFraction || *number < 100) return *number * unit.size;
  }
  return std::nullopt;
}

std::string spell_quantity(double value, Dimension dimension) {
  const std::vector<Unit>& units = units_of(dimension).known;
  const Unit* best = &units.front();
  for (const Unit& unit : units) {
    if (unit.size <= value && unit.size >= 1000 * best->size) best = &unit;
  }
  return fmt::format("{:.4g}{}", value / best->size, best->name);
}

std::string describe(Dimension dimension) {
  const std::vector<std::string> names = each_of(units_of(dimension).known, &Unit::name);
  return fmt::format("{} with its unit ({})", units_of(dimension).what, join(names, ", "));
}

const char* base_unit(Dimension dimension) { return units_of(dimension).base; }

}  // namespace rankbench
