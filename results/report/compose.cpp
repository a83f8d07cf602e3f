#include "results/report/compose.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/text.hpp"
#include "core/units.hpp"
#include "results/analysis/commands.hpp"
#include "results/analysis/run_summary.hpp"

namespace rankbench {
namespace {

constexpr size_t kMostProblems = 6;  // on a terminal

void add_outcome(const Report& report, const std::string& origin, Markup& out) {
  const std::vector<std::string> lines = describe_outcome(report.run, report.cases.size(), report.ranks);
  out.banner(report.run.info.outcome, lines.front(), origin);
  for (size_t i = 1; i < lines.size(); ++i) out.paragraph(lines[i]);
}

void add_notices(const Run& run, Markup& out) {
  if (run.info.notices.empty()) return;
  out.heading(3, "About this run");
  out.list(run.info.notices, SIZE_MAX);
}

void add_problems(const Report& report, Markup& out) {
  const std::vector<std::string> problems = list_problems(report.cases, report.ranks);
  if (problems.empty()) return;
  out.heading(3, "Wrong, failed or skipped");
  out.list(problems, kMostProblems);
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
  const bool has_ceiling = std::ranges::any_of(report.summaries, [](const auto& row) { return row.share.has_value(); });
  out.heading(2, "Cases");
  out.paragraph(std::string("Times are across the ranks or groups.") +
                (has_ceiling ? " The ceiling is each device's read bandwidth in this run." : ""));
  out.table(table);
  add_suite_tables(report, out);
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

Report::Report(const Run& subject, std::string path)
    : run(subject),
      file(std::move(path)),
      ranks(run.ranks),
      cases(group_by_case(run.results)),
      summaries(summarize_cases(cases, ranks)),
      decode(answer_decode(run)),
      serving(answer_serving(run)) {}

std::string Report::marked(const std::string& marks) const {
  if (run.info.drill.empty()) return marks;
  return marks.empty() ? "drill" : marks + ", drill";
}

void compose_answer(const Report& report, Markup& out) {
  const Run& run = report.run;
  const bool leads_with_decode = !run.verdict && run.info.outcome == Outcome::kPass;
  if (leads_with_decode) add_winners(report, out);
  if (is_delivery(run)) {
    add_delivery(report, out);
  } else if (run.verdict) {
    out.banner(run.verdict->status, verdict_headline(*run.verdict), describe_origin(run));
    add_cautions(run, out);
    add_verdict(*run.verdict, &report, out);
  } else {
    add_outcome(report, describe_origin(run), out);
    add_cautions(run, out);
  }
  if (leads_with_decode)
    out.paragraph("A pass says that the results were right, not that they were fast: rankbench judge decides that.");
  if (!leads_with_decode && !run.is_acceptance()) add_winners(report, out);
  if (!run.verdict) add_health(report, std::nullopt, out);
  add_problems(report, out);
  add_notices(run, out);
}

void compose_evidence(const Report& report, Markup& out) {
  for (const char* kind : {"heat-map", "node-pairs", "bus-bandwidth", "kernels"}) out.figure(kind, 0);
  if (!report.run.is_acceptance()) add_decode(report, out);
  add_serving(report, out);
  out.figure("soak", 0);
  if (report.run.verdict) add_health(report, std::nullopt, out);
  add_cases(report, out);
  out.figure("records", 0);
  add_environment(report, out);
}

void compose_summary(const Report& report, Markup& out) {
  const Run& run = report.run;
  if (run.verdict) {
    out.banner(run.verdict->status, verdict_headline(*run.verdict), "");
    add_verdict(*run.verdict, &report, out);
  }
  out.banner(std::nullopt, describe_origin(run), "");
  add_cautions(run, out);
  add_notices(run, out);
  add_cases(report, out);
  add_problems(report, out);
  add_health(report, std::nullopt, out);
  add_outcome(report, "", out);
  if (run.is_acceptance()) return;
  add_decode(report, out);
  add_winners_table(report, out);
  add_serving(report, out);
}

void add_cautions(const Run& run, Markup& out) {
  if (!run.info.drill.empty()) {
    out.caution("drill", fmt::format("This run had --inject {}. Its faults were made on purpose.", run.info.drill));
  }
  const std::set<Basis> bases = bases_in(run);
  const auto explain = [&](Basis basis, const char* text) {
    if (bases.contains(basis)) out.caution(name_of(basis), text);
  };
  explain(Basis::kImported, "Results with this mark come from nccl-tests logs; rankbench did not measure them.");
  explain(Basis::kProjected, "Results with this mark are one shard's measured time plus a link profile's time.");
  explain(Basis::kShared, "Results with this mark come from ranks that took turns on a GPU: checked, but not timed.");
  if (std::ranges::any_of(run.ranks, [](const RankInfo& rank) { return !rank.device.is_gpu(); })) {
    out.caution("CPU", "These ranks ran on CPUs. Their times say nothing about a GPU.");
  }
}

}  // namespace rankbench
