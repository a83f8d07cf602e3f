#include "results/text_verdict.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "core/units.hpp"
#include "results/text_table.hpp"

namespace rankbench {
namespace {

constexpr size_t kMostFindings = 20;
constexpr size_t kMostWarnings = 5;
constexpr size_t kMostLines = 10;

std::string and_more(size_t count, size_t shown) {
  return count > shown ? fmt::format("... and {} more, which `rankbench judge --json` lists\n", count - shown) : "";
}

std::string render_findings(const char* heading, const std::vector<Finding>& findings, size_t most) {
  std::string text = findings.empty() ? "" : fmt::format("\n{}\n", heading);
  for (size_t i = 0; i < std::min(findings.size(), most); ++i) {
    text += render_finding(findings[i]);
    if (!findings[i].reproduce.empty()) text += fmt::format("    {}\n", printable(findings[i].reproduce));
  }
  return text + and_more(findings.size(), most);
}

std::string render_lines(const char* heading, const std::vector<std::string>& lines) {
  std::string text = lines.empty() ? "" : fmt::format("\n{}\n", heading);
  for (size_t i = 0; i < std::min(lines.size(), kMostLines); ++i) text += render_paragraph("- " + lines[i]);
  return text + and_more(lines.size(), kMostLines);
}

}  // namespace

std::string list_some(const std::vector<std::string>& names, size_t most) {
  if (names.size() <= most) return join(names, ", ");
  return fmt::format("{} and {} more", join({names.begin(), names.begin() + static_cast<ptrdiff_t>(most)}, ", "),
                     names.size() - most);
}

std::string format_value(double value, const std::string& unit) {
  if (unit.empty()) return fmt::format("{:g}", value);
  return unit == "s" && value > 0 ? format_seconds(value) : format_quantity(value, unit);
}

std::string describe_part(const Finding& finding) {
  std::string text = fmt::format("{} {}", name_of(finding.kind), list_some(finding.hosts));
  if (finding.kind != Culprit::kFleet && !finding.ranks.empty()) {
    text += fmt::format(" ({}{})", describe_ranks(finding.ranks),
                        finding.gpus.empty() ? "" : "; " + list_some(finding.gpus, 2));
  }
  return text;
}

std::string describe_evidence(const Finding& finding) {
  if (finding.other_cases.empty()) return finding.detail;
  return fmt::format("{}; also in {}", finding.detail, counted(finding.other_cases.size(), "other case"));
}

std::string render_finding(const Finding& finding) {
  std::string text = fmt::format("{}: {}", describe_part(finding), finding.name);
  if (finding.measured) text += " " + format_value(*finding.measured, finding.unit);
  if (finding.expected) text += ", expected " + format_value(*finding.expected, finding.unit);
  return render_paragraph(text + ": " + describe_evidence(finding));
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

std::string exclude_command(const Verdict& verdict) {
  return "sbatch --exclude=" + shell_word(printable(verdict.exclude));
}

std::string verdict_headline(const Verdict& verdict) {
  std::string text =
      fmt::format("{}: {}, {}", upper_case(name_of(verdict.status)), counted(verdict.findings.size(), "finding"),
                  counted(verdict.warnings.size(), "warning"));
  if (!verdict.cleared.empty()) text += fmt::format(", {} cleared", verdict.cleared.size());
  if (!verdict.missing.empty()) text += fmt::format(", {} missing", verdict.missing.size());
  if (!verdict.not_covered.empty()) text += fmt::format(", {} not covered", verdict.not_covered.size());
  if (verdict.pairs_total > 0) {
    text += fmt::format("; {} of {} node pairs tested", verdict.pairs_tested, verdict.pairs_total);
  }
  return text;
}

std::string render_verdict(const Verdict& verdict) {
  std::string text = verdict_headline(verdict) + "\n" + render_findings("Findings", verdict.findings, kMostFindings);
  if (!verdict.exclude.empty()) {
    text += fmt::format("\n{}\n", exclude_command(verdict));
  } else if (!verdict.findings.empty()) {
    text += fmt::format("\n{}\n", kNoneToExclude);
  }
  if (!verdict.resume.empty()) text += fmt::format("\n{}\n    {}\n", kToResume, printable(verdict.resume));
  return text + render_lines("Missing", verdict.missing) +
         render_findings("Warnings", verdict.warnings, kMostWarnings) +
         render_lines("Cleared", describe_cleared(verdict)) + render_lines("Not covered", verdict.not_covered) +
         render_lines("Notes", verdict.notes);
}

}  // namespace rankbench
