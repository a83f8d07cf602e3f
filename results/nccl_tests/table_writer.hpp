// nccl-tests' standard output, to the column, since scripts parse it.
#pragma once

#include "results/nccl_tests/sweep.hpp"

namespace rankbench::nccl_tests {

struct Heading {
  std::string version;  // of rankbench
  int nccl_headers = 0;
  int nccl_library = 0;
  std::string program;
  Settings settings;
  int warmups = 0;
  int aggregated = 0;
  int checks = 0;
  int graph_launches = 0;
  int blocking = 0;
  std::vector<std::string> rank_lines;
  std::optional<int64_t> reduced_max_bytes;
};

std::string render_rank_line(int rank, int pid, const RankLine& line);

/// A CPU rank, in the place of a GPU.
RankLine cpu_rank_line(int group, const std::string& host, int local_rank, const std::string& processor);

/// Everything ahead of the first row.
std::string render_heading(const Heading& heading);

/// A figure that was not measured is NaN.
std::string render_row(const Row& row);

/// `busbw` and `least_busbw` are in GB/s.
std::string render_failed_checks(int64_t failed_checks);
std::string render_average(double busbw, std::optional<double> least_busbw);
std::string render_conclusion(const std::string& program);

/// NCCL_TESTS_MIN_BW leaves a tenth to spare.
inline bool reaches(double busbw, double least_busbw) { return busbw >= 0.9 * least_busbw; }

}  // namespace rankbench::nccl_tests
