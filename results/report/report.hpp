// Reports to read and send.
#pragma once

#include <iosfwd>

#include "results/analysis/case_summary.hpp"
#include "results/analysis/decode_answer.hpp"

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

  /// With "drill" added in a drill.
  [[nodiscard]] std::string marked(const std::string& marks) const;
};

/// One file that needs no network.
std::string render_html(const Report& report);

/// GitHub's dialect. Long lists are cut short.
std::string render_markdown(const Report& report);

/// One line, without its end: the hardware, commit, method and file.
std::string citation_of(const Run& run, const std::string& file);

/// A shell command that makes the run again, in a new folder. Empty if the run does not say how it was made.
std::string repeat_command(const Run& run);

/// A command's words for a shell, less these flags and their values.
std::vector<std::string> words_without(const std::vector<std::string>& command, const std::vector<std::string>& flags);

void write_csv(std::ostream& out, const Run& run);

}  // namespace rankbench
