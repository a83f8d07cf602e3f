#include "results/text_decode.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <set>

#include "core/text.hpp"
#include "core/units.hpp"

namespace rankbench {
namespace {

constexpr size_t kMostContextColumns = 32;

using Formatter = std::string (*)(double);

std::string or_dash(std::optional<double> value, Formatter format) { return value ? format(*value) : "-"; }

std::string whole_number(double value) { return fmt::format("{:.0f}", value); }
std::string byte_count(double value) { return format_quantity(value, "B"); }

std::string text_param(const ArmSummary& arm, const std::string& key) {
  return arm.records.empty() ? "" : arm.records.front()->params.text(key);
}

bool has_real_weights(const DecodeAnswer& answer) {
  return std::any_of(answer.arms.begin(), answer.arms.end(),
                     [](const ArmSummary& arm) { return text_param(arm, "weights") == "checkpoint"; });
}

std::string basis_note(Basis basis) { return basis == Basis::kMeasured ? "" : fmt::format(" ({})", name_of(basis)); }

std::vector<std::string> describe_gains(const DecodeAnswer& answer, const std::string& device) {
  std::vector<std::string> sentences;
  for (const Gain::Cause cause : {Gain::Cause::kPrecision, Gain::Cause::kGpus}) {
    std::vector<std::string> clauses;
    for (const Gain& gain : answer.gains) {
      if (gain.cause != cause) continue;
      clauses.push_back(fmt::format("{} is {:.2f}x as fast as {}{}", label_of(gain.to), gain.speedup,
                                    label_of(gain.from), basis_note(gain.basis)));
    }
    if (clauses.empty()) continue;
    sentences.push_back(fmt::format(
        "{} alone: {}.", cause == Gain::Cause::kPrecision ? "Precision" : "More " + device + "s", join(clauses, "; ")));
  }
  const auto has = [&](const char* name) {
    return std::any_of(answer.arms.begin(), answer.arms.end(), [&](const ArmSummary& arm) { return arm.arm == name; });
  };
  if (answer.gains.empty() && has("tp2:bf16") && answer.arms.size() > 1 && !has("tp1:bf16")) {
    sentences.push_back(
        fmt::format("To tell what precision gives from what the second {} gives, add tp1:bf16 to --arms.", device));
  }
  return sentences;
}

}  // namespace

std::string describe_winner(const DecodeAnswer& answer) {
  if (!answer.gap) return "no winner";
  if (!answer.winner) return "too close" + basis_note(answer.basis);
  return fmt::format("{} by {}{}", label_of(*answer.winner), format_percent(*answer.gap), basis_note(answer.basis));
}

std::vector<TableRow> decode_rows(const DecodeAnswer& answer, bool on_gpus) {
  const std::string device = on_gpus ? "GPU" : "rank";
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
  add_metric("  attention", "attention_seconds", format_seconds);
  add_metric("  projections", "projection_seconds", format_seconds);
  add_metric("  MLP or experts", "mlp_seconds", format_seconds);
  add_metric("  head", "head_seconds", format_seconds);
  add_metric("  all-reduce", "all_reduce_seconds", format_seconds);
  add_metric("time without communication", "compute_seconds", format_seconds);
  add("time to first token", [](const ArmSummary& arm) { return or_dash(arm.first_token, format_seconds); });
  add_metric("tokens a second", "tokens_per_second", whole_number);
  add_metric("tokens a second a " + device, "tokens_per_second_per_gpu", whole_number);
  add_metric("memory a " + device, "memory_bytes", byte_count);
  add_metric("share of the weight-read floor", "share_of_ceiling", format_percent);
  add_metric("share spent communicating", "communication_share", format_percent);
  add_metric(has_real_weights(answer) ? "logit error (its own text)" : "logit error (synthetic weights)", "logit_error",
             format_percent);
  add_metric("distinct experts touched a layer", "distinct_experts", whole_number);
  return rows;
}

std::string decode_title(const DecodeAnswer& answer, bool on_gpus) {
  return fmt::format("{}{}, batch {}, context {}{}", answer.model, has_real_weights(answer) ? " (its own weights)" : "",
                     answer.batch, answer.context, on_gpus ? "" : ", on CPUs");
}

std::vector<std::string> decode_notes(const DecodeAnswer& answer, bool on_gpus) {
  std::set<std::string> notes;
  for (const ArmSummary& arm : answer.arms) {
    if (arm.records.empty()) notes.insert(fmt::format("{} {}.", arm.label, arm.why_untimed));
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
  std::vector<std::string> sentences = describe_gains(answer, on_gpus ? "GPU" : "rank");
  sentences.insert(sentences.begin(), notes.begin(), notes.end());
  return sentences;
}

std::string render_decode(const DecodeAnswer& answer, bool on_gpus) {
  std::string text = render_paragraph("Decode: " + decode_title(answer, on_gpus));
  text += render_table("l" + std::string(answer.arms.size(), 'r'), decode_rows(answer, on_gpus));
  for (const std::string& note : decode_notes(answer, on_gpus)) text += render_paragraph(note);
  return text + "\n" + render_paragraph(answer.sentence);
}

std::string render_winners(const std::vector<DecodeAnswer>& answers) {
  std::map<std::string, std::map<int64_t, std::map<int64_t, const DecodeAnswer*>>> by_model;
  for (const DecodeAnswer& answer : answers) {
    if (answer.arms.size() > 1) by_model[answer.model][answer.batch][answer.context] = &answer;
  }
  std::string text;
  for (const auto& [model, by_batch] : by_model) {
    std::set<int64_t> contexts;
    for (const auto& [batch, by_context] : by_batch) {
      for (const auto& [context, answer] : by_context) contexts.insert(context);
    }
    if (by_batch.size() * contexts.size() < 2 || contexts.size() > kMostContextColumns) continue;
    std::vector<TableRow> rows{{""}};
    for (const int64_t context : contexts) rows.front().push_back(fmt::format("context {}", context));
    for (const auto& [batch, by_context] : by_batch) {
      TableRow& row = rows.emplace_back(TableRow{fmt::format("batch {}", batch)});
      for (const int64_t context : contexts)
        row.push_back(by_context.contains(context) ? describe_winner(*by_context.at(context)) : "-");
    }
    text += "\n" + render_paragraph(fmt::format("The winner for {}, by batch and context", model)) +
            render_table(std::string(contexts.size() + 1, 'l'), rows);
  }
  return text;
}

}  // namespace rankbench
