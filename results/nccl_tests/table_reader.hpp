// The rows of nccl-tests' table. Another rank's output can break a row over several lines.
#pragma once

#include "results/nccl_tests/log_line.hpp"
#include "results/nccl_tests/sweep.hpp"

namespace rankbench::nccl_tests {

/// Today's, unless a heading says otherwise.
struct Columns {
  bool has_root = true;
  size_t per_timing = 4;  // time, algbw, busbw, #wrong, and more with -I
  bool has_iterations = false;
  bool cpu_time = false;
  bool largest_error = false;
};

/// From the words "size count type ...".
Columns read_columns(Words heading);

/// Empty unless these words hold the start of a row. The row gets the timings that are there.
std::optional<Row> start_row(Words cells, const Columns& columns);

/// Adds to an unfinished row, and says whether these words were timings.
bool continue_row(Row& row, Words cells, const Columns& columns);

/// Whether they start with two numbers, as no message does.
bool resembles_row(Words cells);

}  // namespace rankbench::nccl_tests
