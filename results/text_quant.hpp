#pragma once

#include "results/record.hpp"

namespace rankbench {

/// The `quant` suite as a table for each shape: size, error, and the two ways to multiply. Empty without such records.
std::string render_quant(const std::vector<CaseRecords>& cases);

}  // namespace rankbench
