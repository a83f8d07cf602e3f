// Requests' lengths, as traces and logs have them.
#pragma once

#include <string_view>

#include "decode/serving/scheduler.hpp"

namespace rankbench {

constexpr int kMostRequestTokens = 131'072;  // of an input, and of an output

struct LengthsFile {
  std::vector<Lengths> rows;
  size_t empty_rows = 0;  // with no input or no output, as failed requests have; they are left out
};

/// CSV or JSON Lines. Throws UsageError, naming the line.
LengthsFile parse_lengths(std::string_view text);

}  // namespace rankbench
