#pragma once

#include <string>

#include "results/schema/run.hpp"

namespace rankbench {

/// The terminal summary. Its length depends on the number of cases, not on the number of ranks.
std::string render_text(const Run& run);

/// Formats side by side at each matvec shape that has q4_k and another; empty if there is none.
std::string render_formats(const std::vector<CaseRecords>& cases);

/// What times and rates leave unsaid about quant, casts, norms, groups of GEMMs and layouts: a table for each that ran.
std::string render_precision(const std::vector<CaseRecords>& cases);

}  // namespace rankbench
