// Reports to read and send.
#pragma once

#include <iosfwd>

#include "results/analysis/case_summary.hpp"
#include "results/analysis/decode_answer.hpp"
#include "results/analysis/serving_answer.hpp"

namespace rankbench {

/// A run, and what is worked out from it once for every part of a report. It points into the run.
struct Report {
  Report(const Run& subject, std::string path);

  const Run& run;
  std::string file;
  RankIndex ranks;
  std::vector<CaseRecords> cases;
  std::vector<CaseSummary> summaries;
  std::vector<DecodeAnswer> decode;
  std::vector<ServingAnswer> serving;

  /// With "drill" added in a drill.
  [[nodiscard]] std::string marked(const std::string& marks) const;
};

/// For a terminal. Its length depends on the number of cases, not on the number of ranks.
std::string render_text(const Run& run);

/// The first screen of that: the status, each finding with a command that reproduces it, and the hosts to exclude.
std::string render_verdict(const Verdict& verdict);

struct RunComparison;
std::string render_comparison(const Run& base, const Run& next, const RunComparison& comparison);

/// One file that needs no network.
std::string render_html(const Report& report);

/// GitHub's dialect. Long lists are cut short.
std::string render_markdown(const Report& report);

/// One line, without its end: the hardware, commit, method and file.
std::string citation_of(const Run& run, const std::string& file);

void write_csv(std::ostream& out, const Run& run);

/// Each metric's name starts with `prefix`.
void write_prometheus(std::ostream& out, const Report& report, const std::string& prefix);

}  // namespace rankbench
