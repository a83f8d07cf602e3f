#include <fmt/format.h>

#include <algorithm>

#include "core/text.hpp"
#include "results/report/compose.hpp"
#include "results/analysis/run_summary.hpp"
#include "results/text_decode.hpp"
#include "results/text_verdict.hpp"

namespace rankbench {
namespace {

constexpr size_t kMostDecodeBanners = 3;

void add_list(const char* heading, const std::vector<std::string>& items, Markup& out) {
  if (items.empty()) return;
  out.heading(3, heading);
  out.list(items);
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

Cell value_cell(const std::optional<double>& value, const std::string& unit) {
  return value ? Cell{format_value(*value, unit), value} : Cell{"-"};
}

void add_findings(const char* heading, const std::vector<Finding>& findings, const Report& report, Markup& out) {
  if (findings.empty()) return;
  std::map<std::string_view, std::set<std::string>> bases;
  for (const Record& record : report.run.results) {
    if (record.basis != Basis::kMeasured) bases[record.name].insert(name_of(record.basis));
  }
  Table table{"llrrl", {"Part", "Case", "Measured", "Expected", "Why"}};
  for (const Finding& finding : findings) {
    const std::set<std::string>& words = bases[finding.name];
    const std::string marks = report.marked(join({words.begin(), words.end()}, ", "));
    table.rows.push_back({{describe_part(finding)},
                          {.text = finding.name, .marks = marks},
                          value_cell(finding.measured, finding.unit),
                          value_cell(finding.expected, finding.unit),
                          {.text = describe_evidence(finding), .command = finding.reproduce}});
  }
  out.heading(3, heading);
  out.table(table);
}

void add_verdict_details(const Report& report, const Verdict& verdict, Markup& out) {
  if (!verdict.exclude.empty()) {
    out.heading(3, "To keep jobs off the bad nodes");
    out.command(exclude_command(verdict));
  } else if (!verdict.findings.empty()) {
    out.paragraph(kNoneToExclude);
  }
  if (!verdict.resume.empty()) {
    out.heading(3, kToResume);
    out.command(verdict.resume);
  }
  add_findings("Findings", verdict.findings, report, out);
  add_list("Missing", verdict.missing, out);
  add_findings("Warnings", verdict.warnings, report, out);
  add_list("Cleared", describe_cleared(verdict), out);
  add_list("Not covered", verdict.not_covered, out);
}

void add_winners(const Report& report, Markup& out) {
  std::vector<const DecodeAnswer*> contests;
  for (const DecodeAnswer& answer : report.decode) {
    if (answer.arms.size() > 1) contests.push_back(&answer);
  }
  const std::string drill = report.run.info.drill.empty() ? "" : " (drill)";
  if (contests.size() <= kMostDecodeBanners) {
    for (const DecodeAnswer* answer : contests) {
      out.banner(std::nullopt, "Decode: " + decode_title(*answer, ran_on_gpus(report.run)) + drill, answer->sentence);
    }
    return;
  }
  Table table{"lrrll",
              {"Model", "Batch", "Context", "Fastest for one user",
               ran_on_gpus(report.run) ? "Most tokens a GPU" : "Most tokens a rank"}};
  const auto number = [](int64_t value) { return Cell{std::to_string(value), static_cast<double>(value)}; };
  for (const DecodeAnswer* answer : contests) {
    table.rows.push_back({{title_of_model(*answer)},
                          number(answer->batch),
                          number(answer->context),
                          {describe_winner(answer->for_one_user)},
                          {describe_winner(answer->per_gpu)}});
  }
  out.heading(3, "The best way to decode" + drill);
  out.table(table);
}

}  // namespace

void compose_answer(const Report& report, Markup& out) {
  const Run& run = report.run;
  const std::string outcome = join(describe_outcome(run, report.cases.size(), report.ranks), ". ");
  const bool leads_with_decode = !run.verdict && run.info.outcome == Outcome::kPass;
  if (leads_with_decode) add_winners(report, out);
  if (run.verdict) {
    out.banner(run.verdict->status, verdict_headline(*run.verdict), describe_origin(run));
  } else {
    out.banner(run.info.outcome, outcome, describe_origin(run));
  }
  add_cautions(run, out);
  if (leads_with_decode)
    out.paragraph("A pass says that the results were right, not that they were fast: rankbench judge decides that.");
  std::vector<std::string> notes = run.info.notices;
  if (run.verdict) {
    add_verdict_details(report, *run.verdict, out);
    notes.insert(notes.end(), run.verdict->notes.begin(), run.verdict->notes.end());
  }
  if (!leads_with_decode) add_winners(report, out);
  add_list("Wrong, failed or skipped", list_problems(report.cases, report.ranks), out);
  add_list("Notes", notes, out);
}

}  // namespace rankbench
