// Numbers with units, as people write them in plans and criteria.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rankbench::acceptance {

enum class Dimension { kByteRate, kFlopRate, kTokenRate, kFraction, kTime, kSize };

/// In base units. Empty for a bare number, a negative one, or a unit of another dimension.
std::optional<double> parse_quantity(std::string_view text, Dimension dimension);

/// For a refusal: "a time with its unit (us, ms, s, min, h)".
std::string describe(Dimension dimension);

/// "B/s", "FLOP/s", "tok/s", "", "s", "B".
const char* base_unit(Dimension dimension);

}  // namespace rankbench::acceptance
