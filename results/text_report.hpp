#pragma once

#include <string>

#include "results/decode_answer.hpp"
#include "results/run.hpp"

namespace rankbench {

/// The terminal summary. Its length depends on the number of cases, not on the number of ranks.
std::string render_text(const Run& run);

/// One comparison: a column an arm, then the answer.
std::string render_decode(const DecodeAnswer& answer, bool on_gpus);

}  // namespace rankbench
