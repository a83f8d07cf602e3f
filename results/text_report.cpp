#include "results/text_report.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/units.hpp"
#include "results/analysis/case_summary.hpp"
#include "results/analysis/run_summary.hpp"
#include "results/text_decode.hpp"
#include "results/text_p2p.hpp"
#include "results/text_verdict.hpp"

namespace rankbench {
namespace {

constexpr size_t kMostProblems = 6;

std::string render_heading(const Run& run) {
  std::string text = render_paragraph(describe_origin(run));
  for (const std::string& notice : run.info.notices) text += render_paragraph("Note: " + notice);
  if (!run.info.drill.empty()) text += render_paragraph("DRILL: this run had --inject " + run.info.drill);
  return text;
}

TableRow case_row(const CaseSummary& summary) {
  if (!summary.seconds) return {summary.label, "-", "-", "-", "-", "-", "-", summary.marks};
  return {summary.label,
          format_seconds(summary.seconds->min),
          format_seconds(summary.seconds->median),
          format_seconds(summary.seconds->max),
          format_rate(summary.rate),
          summary.share ? format_percent(*summary.share) : "-",
          summary.slowest,
          summary.marks};
}

std::string render_problems(const std::vector<std::string>& lines) {
  std::string text = lines.empty() ? "" : "\n";
  for (size_t i = 0; i < std::min(lines.size(), kMostProblems); ++i) text += render_paragraph(lines[i]);
  if (lines.size() > kMostProblems) text += fmt::format("... and {} more in run.json\n", lines.size() - kMostProblems);
  return text;
}

}  // namespace

std::string render_text(const Run& run) {
  const RankIndex ranks(run.ranks);
  const std::vector<CaseRecords> cases = group_by_case(run.results);
  std::vector<TableRow> rows{{"case", "min", "median", "max", "rate", "ceiling", "slowest", ""}};
  for (const CaseSummary& summary : summarize_cases(cases, ranks)) rows.push_back(case_row(summary));

  std::string text = run.verdict ? render_verdict(*run.verdict) + "\n" : "";
  text += render_heading(run) + "\n" + render_table("lrrrrrll", rows);
  if (std::ranges::any_of(run.results,
                          [](const Record& record) { return record.metric("share_of_ceiling").has_value(); })) {
    text += "Times are across ranks; ceiling is the share of each device's read bandwidth in this run.\n";
  }
  text += render_formats(cases) + render_precision(cases);
  text += render_peer_matrices(run);
  text += render_problems(list_problems(cases, ranks));
  const std::vector<std::string> outcome = describe_outcome(run, cases.size(), ranks);
  text += "\n" + outcome.front() + "\n";
  for (size_t i = 1; i < outcome.size(); ++i) text += render_paragraph(outcome[i]);
  return text + render_decode(answer_decode(run.results, ran_on_gpus(run)), ran_on_gpus(run));
}

}  // namespace rankbench
