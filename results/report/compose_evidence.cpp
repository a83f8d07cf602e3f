#include <fmt/format.h>

#include "core/text.hpp"
#include "core/units.hpp"
#include "results/report/compose.hpp"
#include "results/analysis/run_summary.hpp"
#include "results/text_decode.hpp"
#include "results/text_verdict.hpp"

namespace rankbench {
namespace {

void add_decode(const Report& report, Markup& out) {
  if (report.decode.empty()) return;
  const bool on_gpus = ran_on_gpus(report.run);
  out.heading(2, "Decode");
  std::set<std::string> said;
  for (size_t i = 0; i < report.decode.size(); ++i) {
    const DecodeAnswer& answer = report.decode[i];
    out.heading(3, decode_title(answer, on_gpus) + (report.run.info.drill.empty() ? "" : " (drill)"));
    out.figure("decode", i);
    const std::vector<TableRow> rows = decode_rows(answer, on_gpus);
    Table table{.alignment = "l" + std::string(answer.arms.size(), 'r'), .header = rows.front(), .is_list = false};
    for (size_t row = 1; row < rows.size(); ++row) {
      std::vector<Cell>& cells = table.rows.emplace_back();
      for (const std::string& text : rows[row]) cells.push_back({text});
    }
    out.table(table);
    out.paragraph(answer.sentence);
    if (const std::vector<std::string> notes = decode_notes(answer, on_gpus, said); !notes.empty()) out.list(notes);
  }
}

Cell time_cell(const std::optional<Summary>& seconds, double Summary::*statistic) {
  return seconds ? Cell{format_seconds(*seconds.*statistic), *seconds.*statistic} : Cell{"-"};
}

void add_cases(const Report& report, Markup& out) {
  if (report.summaries.empty()) return;
  Table table{"lrrrrrll", {"Case", "Min", "Median", "Max", "Rate", "Of ceiling", "Slowest", "Marks"}};
  for (const CaseSummary& summary : report.summaries) {
    table.rows.push_back({{summary.label},
                          time_cell(summary.seconds, &Summary::min),
                          time_cell(summary.seconds, &Summary::median),
                          time_cell(summary.seconds, &Summary::max),
                          {format_rate(summary.rate), summary.rate ? std::optional(summary.rate->value) : std::nullopt},
                          {summary.share ? format_percent(*summary.share) : "-", summary.share},
                          {summary.slowest},
                          {.marks = report.marked(summary.marks)}});
  }
  out.heading(2, "Cases");
  out.paragraph(
      "Times are the least, median and greatest among the ranks or groups. The ceiling is each device's read "
      "bandwidth in this run.");
  out.table(table);
}

void add_environment(const Report& report, Markup& out) {
  Table table{"lll", {"Setting", "Value", "Where"}};
  for (const auto& [key, values] : facts_of(report.run.ranks)) {
    for (const auto& [value, ranks] : values) {
      const bool everywhere = ranks.size() == report.run.ranks.size();
      table.rows.push_back({{key}, {value}, {everywhere ? "every rank" : list_some(report.ranks.hosts_of(ranks))}});
    }
  }
  out.heading(2, "Environment");
  out.table(table);
  out.figure("ranks", 0);
  if (const std::string command = repeat_command(report.run); !command.empty()) {
    out.heading(3, "To repeat the run");
    out.command(command);
  }
  out.heading(3, "To cite it");
  out.paragraph(citation_of(report.run, report.file));
}

}  // namespace

void compose_evidence(const Report& report, Markup& out) {
  for (const char* kind : {"heat-map", "node-pairs", "bus-bandwidth", "kernels"}) out.figure(kind, 0);
  add_decode(report, out);
  out.figure("soak", 0);
  add_cases(report, out);
  out.figure("records", 0);
  add_environment(report, out);
}

}  // namespace rankbench
