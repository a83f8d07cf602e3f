// A sweep as records.
#pragma once

#include "results/import/sweep.hpp"
#include "results/record.hpp"

namespace rankbench::nccl_tests {

/// Records without ranks: one for each half of a row, and one more if the sweep failed in a way that no row shows.
/// That one is named for the last row that was due. If the sweep has no row to give the type, `model` does: a
/// finished sweep that was started alike, or null.
std::vector<Record> records_of(const Sweep& sweep, Collective collective, const Sweep* model);

}  // namespace rankbench::nccl_tests
