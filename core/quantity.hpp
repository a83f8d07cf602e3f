// Numbers with units, as people write them in plans and criteria.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rankbench::acceptance {

enum class Dimension { kByteRate, kFlopRate, kTokenRate, kFraction, kTime, kSize, kLineRate, kPower };

/// In base units; a line rate is written in bits, and kept in bytes, a second. Empty for a bare number, a negative one,
/// or a unit of another dimension.
std::optional<double> parse_quantity(std::string_view text, Dimension dimension);

/// Text that `parse_quantity` reads back, to four digits: "2.8TB/s".
std::string spell_quantity(double value, Dimension dimension);

/// For a refusal: "a time with its unit (us, ms, s, min, h)".
std::string describe(Dimension dimension);

/// "B/s", "FLOP/s", "tok/s", "", "s", "B", "W".
const char* base_unit(Dimension dimension);

}  // namespace rankbench::acceptance
