// The decode comparisons as tables and words.
#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "core/collective.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "results/analysis/run_summary.hpp"
#include "results/report/compose.hpp"

namespace rankbench {
namespace {

constexpr size_t kMostBanners = 3;

std::string or_dash(std::optional<double> seconds) { return seconds ? format_seconds(*seconds) : "-"; }

std::string cell_of(const ArmSummary& arm, Metric which) {
  const std::optional<double> value = arm.metric(which);
  if (!value) return "-";
  if (which.dimension == Dimension::kTime) return format_seconds(*value);
  if (which.dimension == Dimension::kFraction) return format_percent(*value);
  return which.dimension == Dimension::kSize ? format_quantity(*value, "B") : fmt::format("{:.0f}", *value);
}

std::string text_param(const ArmSummary& arm, OptionalParam<std::string> key) {
  return arm.records.empty() ? "" : arm.records.front()->params[key];
}

bool has_real_weights(const DecodeAnswer& answer) {
  return std::any_of(answer.arms.begin(), answer.arms.end(),
                     [](const ArmSummary& arm) { return text_param(arm, param::kWeights) == "checkpoint"; });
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
  return sentences;
}

/// Advice, and the methods and sources behind the figures.
std::set<std::string> general_notes(const DecodeAnswer& answer, const std::string& device) {
  std::set<std::string> notes;
  for (const ArmSummary& arm : answer.arms) {
    const auto note = [&](OptionalParam<std::string> key, const std::string& before, const char* after) {
      if (const std::string text = text_param(arm, key); !text.empty()) notes.insert(before + text + after);
    };
    if (has_real_weights(answer)) {
      note(param::kLogitBaseline, "Logit error is against ", ", with the same tokens and routing.");
      note(param::kNoLogitBaseline, "No logit error: ", ".");
    }
    note(param::kNoPeerAllReduce, fmt::format("Where {} has no peer all-reduce, that is because ", arm.label), ".");
    note(param::kLinkSource,
         arm.metric(metric::kLoopbackSeconds)
             ? "Projected with the peer all-reduce: one shard was timed with its exchange looped back, and the wire "
               "added; all-reduce times are "
             : "Projected: one shard was timed alone; all-reduce times are ",
         ".");
  }
  const auto has = [&](const char* name) { return std::ranges::count(answer.arms, name, &ArmSummary::arm) > 0; };
  if (answer.gains.empty() && answer.for_one_user.gap && has("tp2:bf16") && !has("tp1:bf16"))
    notes.insert(
        fmt::format("To tell what precision gives from what the second {} gives, add tp1:bf16 to --arms.", device));
  return notes;
}

std::string title_of_model(const DecodeAnswer& answer) {
  return answer.model + (answer.steps ? fmt::format(" over {} steps", *answer.steps) : "");
}

/// "TP1 FP8 W8A16 by a projected 13%".
std::string describe_winner(const Contest& contest) {
  if (!contest.gap) return "no winner";
  if (!contest.winner) return "too close" + basis_note(contest.basis);
  return fmt::format("{} by {}{}", label_of(*contest.winner), contest.basis == Basis::kProjected ? "a projected " : "",
                     format_percent(*contest.gap));
}

/// A column an arm, under a header. A figure that no arm has is left out.
std::vector<TableRow> decode_rows(const DecodeAnswer& answer, bool on_gpus) {
  const std::string device = on_gpus ? "GPU" : "rank";
  std::vector<TableRow> rows;
  const auto add = [&](const std::string& label, const std::function<std::string(const ArmSummary&)>& cell) {
    TableRow row{label};
    bool any = false;
    for (const ArmSummary& arm : answer.arms) any = row.emplace_back(cell(arm)) != "-" || any;
    if (any) rows.push_back(row);
  };
  const auto add_metric = [&](const std::string& label, Metric which) {
    add(label, [&](const ArmSummary& arm) { return cell_of(arm, which); });
  };
  add("", [](const ArmSummary& arm) {
    if (arm.records.empty()) return arm.label + " (no result)";
    return arm.label + (arm.records.front()->params[param::kNodes] > 1 ? " across nodes" : "") + basis_note(arm.basis);
  });
  add("all-reduce", [](const ArmSummary& arm) {
    const std::string provider = text_param(arm, param::kAllReduce);
    return provider.empty() ? "-" : (provider == kPeerProvider ? provider : upper_case(provider));
  });
  add("time per token, p50", [](const ArmSummary& arm) { return or_dash(arm.p50); });
  add_metric("  attention", metric::kAttentionSeconds);
  add_metric("  projections", metric::kProjectionSeconds);
  add_metric("  MLP or experts", metric::kMlpSeconds);
  add_metric("  head", metric::kHeadSeconds);
  add_metric("  all-reduce", metric::kAllReduceSeconds);
  add("p90, p99", [](const ArmSummary& arm) -> std::string {
    return arm.p50 ? fmt::format("{}, {}", format_seconds(*arm.p90), format_seconds(*arm.p99)) : "-";
  });
  add("as projected from one " + device, [](const ArmSummary& arm) -> std::string {
    const std::optional<double> projected = arm.metric(metric::kProjectedSeconds);
    if (!projected || !arm.p50) return "-";
    return fmt::format("{} ({:+.1f}%)", format_seconds(*projected), 100 * (*projected / *arm.p50 - 1));
  });
  add_metric("time with the exchange looped back", metric::kLoopbackSeconds);
  add_metric("time without communication", metric::kComputeSeconds);
  add("time to first token", [](const ArmSummary& arm) { return or_dash(arm.first_token); });
  add_metric("tokens a second, leaving out prefill", metric::kTokensPerSecond);
  add_metric("tokens a second a " + device, metric::kTokensPerSecondPerGpu);
  add_metric("memory a " + device, metric::kMemoryBytes);
  add("share of the read ceiling", [](const ArmSummary& arm) {
    const std::optional<double> floor = arm.metric(metric::kFloorSeconds);
    return floor && arm.p50 ? format_percent(*floor / *arm.p50) : "-";
  });
  add_metric("recurrent state's share of the bytes", metric::kRecurrentShare);
  add_metric("share spent communicating", metric::kCommunicationShare);
  // That of synthetic weights says nothing about a model's accuracy.
  if (has_real_weights(answer)) add_metric("logit error (its own text)", metric::kLogitError);
  // A run without `floor_seconds` counted the experts of all its steps together.
  add("distinct experts a layer a step", [](const ArmSummary& arm) {
    return arm.metric(metric::kFloorSeconds) ? cell_of(arm, metric::kDistinctExperts) : "-";
  });
  return rows;
}

std::string drill_note(const Run& run) { return run.info.drill.empty() ? "" : " (drill)"; }

std::string decode_title(const DecodeAnswer& answer, const Run& run) {
  return fmt::format("Decode: {}{}, batch {}, context {}{}{}", title_of_model(answer),
                     has_real_weights(answer) ? " (its own weights)" : "", answer.batch, answer.context,
                     ran_on_gpus(run) ? "" : ", on CPUs", drill_note(run));
}

/// What the figures rest on, and what precision and more GPUs each give. What holds for a whole run is said only if it
/// is not yet in `said`.
std::vector<std::string> decode_notes(const DecodeAnswer& answer, bool on_gpus, std::set<std::string>& said) {
  const std::string device = on_gpus ? "GPU" : "rank";
  std::vector<std::string> notes;
  for (const ArmSummary& arm : answer.arms) {
    const std::string note = fmt::format("{} {}.", arm.label, arm.why_untimed);
    const bool is_news = arm.basis != Basis::kShared || arm.records.empty();
    if (!arm.p50 && is_news && answer.sentence.find(note) == std::string::npos) notes.push_back(note);
  }
  for (const std::string& note : general_notes(answer, device)) {
    if (said.insert(note).second) notes.push_back(note);
  }
  std::ranges::move(describe_gains(answer, device), std::back_inserter(notes));
  return notes;
}

/// An arm alone has no rival.
std::vector<const DecodeAnswer*> contests_of(const Report& report) {
  std::vector<const DecodeAnswer*> contests;
  for (const DecodeAnswer& answer : report.decode) {
    if (answer.arms.size() > 1) contests.push_back(&answer);
  }
  return contests;
}

}  // namespace

void add_decode(const Report& report, Markup& out) {
  if (report.decode.empty()) return;
  const bool on_gpus = ran_on_gpus(report.run);
  out.heading(2, "Decode");
  std::set<std::string> said;
  for (size_t i = 0; const DecodeAnswer& answer : report.decode) {
    out.heading(3, decode_title(answer, report.run));
    out.figure("decode", i++);
    out.table(figure_table(decode_rows(answer, on_gpus)));
    if (const auto notes = decode_notes(answer, on_gpus, said); !notes.empty()) out.list(notes, SIZE_MAX);
    out.conclusion(answer.sentence);
  }
}

void add_winners_table(const Report& report, Markup& out) {
  const std::vector<const DecodeAnswer*> contests = contests_of(report);
  if (contests.size() < 2) return;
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
  out.heading(3, "The best way to decode" + drill_note(report.run));
  out.table(table);
}

void add_winners(const Report& report, Markup& out) {
  for (const ServingAnswer& answer : report.serving)
    out.banner(std::nullopt, serving_title(answer, report.run), answer.sentence);
  const std::vector<const DecodeAnswer*> contests = contests_of(report);
  if (contests.size() <= kMostBanners) {
    for (const DecodeAnswer* answer : contests)
      out.banner(std::nullopt, decode_title(*answer, report.run), answer->sentence);
  }
  add_winners_table(report, out);
}

}  // namespace rankbench
