#include <fmt/format.h>

#include <set>

#include "core/text.hpp"
#include "results/analysis/verdict_words.hpp"
#include "results/report/compose.hpp"

namespace rankbench {
namespace {

constexpr size_t kMostFindings = 20;  // on a terminal
constexpr size_t kMostWarnings = 5;
constexpr size_t kMostLines = 10;

void add_list(const char* heading, const std::vector<std::string>& items, Markup& out) {
  if (items.empty()) return;
  out.heading(3, heading);
  out.list(items, kMostLines);
}

Cell value_cell(const std::optional<double>& value, const std::string& unit) {
  return value ? Cell{format_value(*value, unit), value} : Cell{"-"};
}

void add_findings(const char* heading, const std::vector<Finding>& findings, size_t most, const Report* report,
                  Markup& out) {
  if (findings.empty()) return;
  std::map<std::string_view, std::set<std::string>> bases;
  for (size_t i = 0; report != nullptr && i < report->run.results.size(); ++i) {
    const Record& record = report->run.results[i];
    if (record.basis != Basis::kMeasured) bases[record.name].insert(name_of(record.basis));
  }
  Table table{
      .alignment = "llrrl", .header = {"Part", "Case", "Measured", "Expected", "Why"}, .most_on_terminal = most};
  for (const Finding& finding : findings) {
    const std::set<std::string>& words = bases[finding.name];
    const std::string marks = report != nullptr ? report->marked(join({words.begin(), words.end()}, ", ")) : "";
    table.rows.push_back({{describe_part(finding)},
                          {.text = finding.name, .marks = marks},
                          value_cell(finding.measured, finding.unit),
                          value_cell(finding.expected, finding.unit),
                          {.text = describe_evidence(finding), .command = finding.reproduce}});
    table.sentences.push_back(describe_finding(finding));
  }
  out.heading(3, heading);
  out.table(table);
}

std::vector<std::string> describe_cleared(const Verdict& verdict) {
  std::vector<std::string> lines;
  lines.reserve(verdict.cleared.size());
  for (const auto& [finding, by, reason] : verdict.cleared) {
    lines.push_back(fmt::format("{}: {} ({}), {}", describe_part(finding), finding.name, finding.rule,
                                reason.empty() ? "by " + by : fmt::format("waived in {}: {}", by, reason)));
  }
  return lines;
}

}  // namespace

void add_verdict(const Verdict& verdict, const Report* report, Markup& out) {
  if (!verdict.exclude.empty()) {
    out.heading(3, "To keep jobs off the bad nodes");
    out.command("sbatch --exclude=" + shell_word(printable(verdict.exclude)));
  } else if (!verdict.findings.empty()) {
    out.paragraph("No node explains this, so there is none to exclude.");
  }
  if (!verdict.resume.empty()) {
    out.heading(3, "To go on without the hosts that ended the run");
    out.command(verdict.resume);
  }
  add_findings("Findings", verdict.findings, kMostFindings, report, out);
  add_list("Missing", verdict.missing, out);
  add_findings("Warnings", verdict.warnings, kMostWarnings, report, out);
  add_list("Cleared", describe_cleared(verdict), out);
  add_list("Not covered", verdict.not_covered, out);
  add_list("Notes", verdict.notes, out);
}

}  // namespace rankbench
