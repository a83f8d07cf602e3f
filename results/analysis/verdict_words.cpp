#include "results/analysis/verdict_words.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "core/units.hpp"

namespace rankbench {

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

std::string describe_finding(const Finding& finding) {
  std::string text = fmt::format("{}: {}", describe_part(finding), finding.name);
  if (finding.measured) text += " " + format_value(*finding.measured, finding.unit);
  if (finding.expected) text += ", expected " + format_value(*finding.expected, finding.unit);
  return text + ": " + describe_evidence(finding);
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

}  // namespace rankbench
