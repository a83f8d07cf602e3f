// Lines of a log that are neither header nor row. A job's log also holds its shell's lines, with their secrets.
#pragma once

#include "core/collective.hpp"
#include "results/nccl_tests/log_line.hpp"

namespace rankbench::nccl_tests {

/// Whether nccl-tests says that it failed.
bool is_failure(const std::string& message);

/// What the line says that may explain a stop, or "". Only NCCL's and launchers' lines are quoted; of any other it has
/// the number and the word that matters.
std::string complaint_in(const std::string& message, int line_number);

/// The programs that a command line or a page names, such as "all_reduce_perf".
std::set<Collective> programs_in(Words words);

}  // namespace rankbench::nccl_tests
