#include <fmt/format.h>

#include <functional>
#include <set>

#include "core/units.hpp"
#include "results/text_report.hpp"
#include "results/text_table.hpp"

namespace rankbench {
namespace {

using Formatter = std::string (*)(double);

std::string or_dash(std::optional<double> value, Formatter format) { return value ? format(*value) : "-"; }

std::string whole_number(double value) { return fmt::format("{:.0f}", value); }
std::string byte_count(double value) { return format_quantity(value, "B"); }

std::string text_param(const ArmSummary& arm, const std::string& key) {
  return arm.records.empty() ? "" : arm.records.front()->params.text(key);
}

/// A row a figure, left out if no arm has it.
std::vector<TableRow> figure_rows(const DecodeAnswer& answer, const std::string& device) {
  std::vector<TableRow> rows;
  const auto add = [&](const std::string& label, const std::function<std::string(const ArmSummary&)>& cell) {
    TableRow row{label};
    bool any = false;
    for (const ArmSummary& arm : answer.arms) any = row.emplace_back(cell(arm)) != "-" || any;
    if (any) rows.push_back(row);
  };
  const auto add_metric = [&](const std::string& label, const char* key, Formatter format) {
    add(label, [&](const ArmSummary& arm) { return or_dash(arm.metric(key), format); });
  };
  add("", [](const ArmSummary& arm) {
    const bool across_nodes = !arm.records.empty() && arm.records.front()->params.integer("nodes") > 1;
    return fmt::format("{} ({}{})", arm.label, arm.records.empty() ? "no result" : name_of(arm.basis),
                       across_nodes ? " across nodes" : "");
  });
  add("time per token: p50, p90, p99", [](const ArmSummary& arm) -> std::string {
    if (!arm.p50) return "-";
    return fmt::format("{}, {}, {}", format_seconds(*arm.p50), format_seconds(*arm.p90), format_seconds(*arm.p99));
  });
  add_metric("time without communication", "compute_seconds", format_seconds);
  add_metric("tokens a second", "tokens_per_second", whole_number);
  add_metric("tokens a second a " + device, "tokens_per_second_per_gpu", whole_number);
  add_metric("memory a " + device, "memory_bytes", byte_count);
  add_metric("share of the weight-read floor", "share_of_ceiling", format_percent);
  add_metric("share spent communicating", "communication_share", format_percent);
  add_metric("logit error (synthetic weights)", "logit_error", format_percent);
  add_metric("distinct experts touched a layer", "distinct_experts", whole_number);
  return rows;
}

}  // namespace

std::string render_decode(const DecodeAnswer& answer, bool on_gpus) {
  std::string text = render_paragraph(fmt::format("Decode: {}, batch {}, context {}{}", answer.model, answer.batch,
                                                  answer.context, on_gpus ? "" : ", on CPUs"));
  text += render_table("l" + std::string(answer.arms.size(), 'r'), figure_rows(answer, on_gpus ? "GPU" : "rank"));
  std::set<std::string> notes;
  for (const ArmSummary& arm : answer.arms) {
    if (const std::string baseline = text_param(arm, "logit_baseline"); !baseline.empty()) {
      notes.insert(fmt::format("Logit error is against {}, with the same tokens and routing.", baseline));
    }
    if (const std::string why = text_param(arm, "no_logit_baseline"); !why.empty()) {
      notes.insert(fmt::format("No logit error: {}.", why));
    }
    if (const std::string source = text_param(arm, "link_source"); !source.empty()) {
      notes.insert(fmt::format("Projected: one shard was timed alone; all-reduce times are {}.", source));
    }
  }
  for (const std::string& note : notes) text += render_paragraph(note);
  return text + "\n" + render_paragraph(answer.sentence);
}

}  // namespace rankbench
