#pragma once

#include <string>

#include "results/decode_answer.hpp"
#include "results/run.hpp"

namespace rankbench {

/// The terminal summary. Its length depends on the number of cases, not on the number of ranks.
std::string render_text(const Run& run);

/// Formats side by side at each matvec shape that has q4_k and another; empty if there is none.
std::string render_formats(const std::vector<CaseRecords>& cases);

/// One comparison: a column an arm, then the answer.
std::string render_decode(const DecodeAnswer& answer, bool on_gpus);

/// A table of winners for each model that ran at several batches or contexts; empty if none did.
std::string render_winners(const std::vector<DecodeAnswer>& answers);

}  // namespace rankbench
