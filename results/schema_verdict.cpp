// A run's "plan" and "verdict", written and read.
#include "results/schema/codec.hpp"
#include "results/schema_fields.hpp"

namespace rankbench {
namespace {

using namespace json_fields;
using OrderedJson = nlohmann::ordered_json;

OrderedJson json_of(const Finding& finding) {
  return {{"kind", name_of(finding.kind)},
          {"hosts", finding.hosts},
          {"ranks", finding.ranks},
          {"gpus", finding.gpus},
          {"case", finding.name},
          {"rule", finding.rule},
          {"measured", or_null(finding.measured)},
          {"expected", or_null(finding.expected)},
          {"unit", finding.unit},
          {"detail", finding.detail},
          {"other_cases", finding.other_cases},
          {"reproduce", finding.reproduce}};
}

OrderedJson json_of(const Cleared& cleared) {
  OrderedJson json = json_of(cleared.finding);
  json.update({{"by", cleared.by}, {"reason", cleared.reason}});
  return json;
}

template <class T>
OrderedJson json_of(const std::vector<T>& items) {
  OrderedJson list = OrderedJson::array();
  for (const T& item : items) list.push_back(json_of(item));
  return list;
}

Finding read_finding(const Json& json) {
  static const auto kKind = one_of<Culprit>({Culprit::kGpu, Culprit::kNode, Culprit::kLink, Culprit::kFleet});
  Finding finding{.kind = required(json, "kind", kKind)};
  optional(json, "hosts", finding.hosts);
  optional(json, "ranks", finding.ranks, list_of(convert<int>));
  optional(json, "gpus", finding.gpus);
  optional(json, "case", finding.name);
  optional(json, "rule", finding.rule);
  optional(json, "measured", finding.measured, convert<double>);
  optional(json, "expected", finding.expected, convert<double>);
  optional(json, "unit", finding.unit);
  optional(json, "detail", finding.detail);
  optional(json, "other_cases", finding.other_cases);
  optional(json, "reproduce", finding.reproduce);
  return finding;
}

Cleared read_cleared(const Json& json) {
  Cleared cleared{read_finding(json), required<std::string>(json, "by")};
  optional(json, "reason", cleared.reason);
  return cleared;
}

RequiredCase read_required_case(const Json& json) {
  RequiredCase item{.name = required<std::string>(json, "case"), .scope = required(json, "on", one_of(all_scopes()))};
  optional(json, "stage", item.stage);
  optional(json, "rounds", item.rounds);
  optional(json, "seconds", item.seconds);
  return item;
}

}  // namespace

std::string to_json(const Requirements& plan) {
  OrderedJson json = {{"name", plan.plan}, {"retests", plan.retests}, {"cases", OrderedJson::array()}};
  for (const RequiredCase& item : plan.cases) {
    json["cases"].push_back({{"stage", item.stage}, {"case", item.name}, {"on", name_of(item.scope)}});
    if (item.rounds > 0) json["cases"].back()["rounds"] = item.rounds;
    if (item.seconds > 0) json["cases"].back()["seconds"] = item.seconds;
  }
  if (plan.nodes > 0) json["nodes"] = plan.nodes;
  if (plan.gpus_per_node > 0) json["gpus_per_node"] = plan.gpus_per_node;
  if (!plan.criteria_file.empty())
    json.update({{"criteria_file", plan.criteria_file}, {"criteria", plan.criteria_text}});
  if (!plan.baseline.empty()) json["baseline"] = plan.baseline;
  if (plan.line_rate > 0) json["line_rate"] = plan.line_rate;
  if (!plan.floors.empty()) json["floors"] = plan.floors;
  return one_line(json);
}

std::string to_json(const Verdict& verdict) {
  return one_line({{"status", name_of(verdict.status)},
                   {"exclude", verdict.exclude},
                   {"resume", verdict.resume},
                   {"findings", json_of(verdict.findings)},
                   {"warnings", json_of(verdict.warnings)},
                   {"cleared", json_of(verdict.cleared)},
                   {"missing", verdict.missing},
                   {"not_covered", verdict.not_covered},
                   {"notes", verdict.notes},
                   {"pairs_tested", verdict.pairs_tested},
                   {"pairs_total", verdict.pairs_total}});
}

Outcome read_outcome(const Json& json) {
  return one_of<Outcome>({Outcome::kPass, Outcome::kFail, Outcome::kIncomplete})(json);
}

Requirements read_requirements(const Json& json) {
  Requirements plan{.cases = required(json, "cases", list_of(read_required_case))};
  optional(json, "name", plan.plan);
  optional(json, "nodes", plan.nodes);
  optional(json, "gpus_per_node", plan.gpus_per_node);
  optional(json, "retests", plan.retests);
  optional(json, "criteria_file", plan.criteria_file);
  optional(json, "criteria", plan.criteria_text);
  optional(json, "baseline", plan.baseline);
  optional(json, "line_rate", plan.line_rate);
  optional(json, "floors", plan.floors);
  return plan;
}

Verdict read_verdict(const Json& json) {
  Verdict verdict{.status = required(json, "status", read_outcome)};
  optional(json, "exclude", verdict.exclude);
  optional(json, "findings", verdict.findings, list_of(read_finding));
  optional(json, "warnings", verdict.warnings, list_of(read_finding));
  optional(json, "resume", verdict.resume);
  optional(json, "cleared", verdict.cleared, list_of(read_cleared));
  optional(json, "missing", verdict.missing);
  optional(json, "not_covered", verdict.not_covered);
  optional(json, "notes", verdict.notes);
  optional(json, "pairs_tested", verdict.pairs_tested);
  optional(json, "pairs_total", verdict.pairs_total);
  return verdict;
}

}  // namespace rankbench
