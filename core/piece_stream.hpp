// A stream for text that is too large to hold whole.
#pragma once

#include <functional>
#include <ostream>
#include <string_view>

namespace rankbench {

using TextWriter = std::function<void(std::ostream&)>;

/// Hands what `write` writes to `take`, some MiB at a time. What `take` throws passes through.
void write_in_pieces(const TextWriter& write, const std::function<void(std::string_view)>& take);

}  // namespace rankbench
