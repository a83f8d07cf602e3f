#include "results/nccl_tests/table_writer.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace rankbench::nccl_tests {
namespace {

constexpr const char* kImitatedVersion = "2.19.6";

/// With as many of two decimals as fit.
std::string fitted(double value, size_t width) {
  for (const int decimals : {2, 1, 0}) {
    std::string text = fmt::format("{:>{}.{}f}", value, width, decimals);
    if (text.size() <= width) return text;
  }
  return fmt::format("{:{}.{}e}", value, width, width > 6 ? 1 : 0);
}

std::string render_columns() {
  const auto line = [](const char* size, const char* count, const char* type, const char* op, const char* root,
                       const std::string& rest) {
    return fmt::format("# {:>10}  {:>12}  {:>8}  {:>6}  {:>6}{}\n", size, count, type, op, root, rest);
  };
  const auto twice = [](const char* time, const char* algbw, const char* busbw, const char* wrong) {
    return fmt::format("{0}{0} ", fmt::format("  {:>7}  {:>6}  {:>6}  {:>6}", time, algbw, busbw, wrong));
  };
  return "#\n" + line("", "", "", "", "", fmt::format("{:>23}{:>31}{:10}", "out-of-place", "in-place", "")) +
         line("size", "count", "type", "redop", "root", twice("time", "algbw", "busbw", "#wrong")) +
         line("(B)", "(elements)", "", "", "", twice("(us)", "(GB/s)", "(GB/s)", ""));
}

}  // namespace

std::string render_rank_line(int rank, int pid, const RankLine& line) {
  return fmt::format("#  Rank {:2} Group {:2} Pid {:6} on {:>10} device {:2} [{}] {}\n", rank, line.group, pid,
                     printable(line.host), line.device, line.bus_id, printable(line.model));
}

RankLine cpu_rank_line(int group, const std::string& host, int local_rank, const std::string& processor) {
  return {group, host, local_rank, "0000:00:00", std::string(kCpuMark) + processor};
}

std::string render_heading(const Heading& heading) {
  const Settings& settings = heading.settings;
  const bool by_factor = settings.step_factor > 1;
  std::string text = fmt::format("# nccl-tests version {}+rankbench-{} nccl-headers={} nccl-library={}\n",
                                 kImitatedVersion, heading.version, heading.nccl_headers, heading.nccl_library);
  text += fmt::format("# Collective test starting: {}\n", heading.program);
  text += fmt::format(
      "# nThread 1 nGpus 1 minBytes {} maxBytes {} step: {}({}) warmup iters: {} iters: {} agg iters: {} "
      "validation: {} graph: {} unalign: 0\n",
      settings.min_bytes, settings.max_bytes, by_factor ? settings.step_factor : settings.step_bytes,
      by_factor ? "factor" : "bytes", heading.warmups, settings.iterations, heading.aggregated, heading.checks,
      heading.graph_launches);
  if (heading.blocking > 0) {
    text += fmt::format(
        "# Blocking Enabled: wait after each iteration, {}\n",
        std::array{"then a barrier", "no barrier", "then a barrier that is not timed"}.at(heading.blocking - 1));
  }
  text += "#\n# Using devices\n" + join(heading.rank_lines, "");
  if (heading.reduced_max_bytes)
    text += fmt::format("#\n# Reducing maxBytes to {} due to memory limitation\n", *heading.reduced_max_bytes);
  return text + render_columns();
}

std::string render_row(const Row& row) {
  std::string text = fmt::format("{:12}  {:12}  {:>8}  {:>6}  {:6}", row.size.bytes, row.size.count,
                                 row.type.nccl_tests_name, row.op, row.root);
  for (const Timing& timing : row.timings) {
    text += fmt::format("  {}  {}  {}  {:>6}", fitted(timing.microseconds, 7), fitted(timing.algbw, 6),
                        fitted(timing.busbw, 6), timing.error ? fmt::format("{:g}", *timing.error) : "N/A");
  }
  return text + "\n";
}

std::string render_failed_checks(int64_t failed_checks) {
  return fmt::format("# Out of bounds values : {} {}\n", failed_checks, failed_checks > 0 ? "FAILED" : "OK");
}

std::string render_average(double busbw, std::optional<double> least_busbw) {
  return fmt::format("# Avg bus bandwidth    : {:g} {}\n", busbw,
                     least_busbw ? (reaches(busbw, *least_busbw) ? "OK" : "FAILED") : "");
}

std::string render_conclusion(const std::string& program) {
  return fmt::format("#\n# Collective test concluded: {}\n", program);
}

}  // namespace rankbench::nccl_tests
