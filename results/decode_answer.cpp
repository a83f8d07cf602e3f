#include "results/decode_answer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "core/units.hpp"

namespace rankbench {
namespace {

ArmSummary summarize_arm(const CaseRecords& records) {
  const Params& params = records.front()->params;
  ArmSummary arm{.label = label_of(params.text("arm")),
                 .arm = params.text("arm"),
                 .gpus = std::max(1, params.small_integer("tp")),
                 .basis = records.front()->basis};
  std::copy_if(records.begin(), records.end(), std::back_inserter(arm.records),
               [](const Record* record) { return record->status == Status::kOk; });
  const auto spans_nodes = [](const Record* record) { return record->params.integer("nodes") > 1; };
  if (!std::all_of(arm.records.begin(), arm.records.end(), spans_nodes)) std::erase_if(arm.records, spans_nodes);
  arm.p50 = median_seconds(arm.records, &Summary::median);
  arm.p90 = median_seconds(arm.records, &Summary::p90);
  arm.p99 = median_seconds(arm.records, &Summary::p99);
  if (arm.records.empty()) {
    const Status status = records.front()->status;
    arm.why_untimed = status == Status::kWrong ? "gave a wrong result"
                                               : (status == Status::kError ? "ended in an error" : "was skipped");
    if (const int64_t needed = params.integer("bytes_needed"); needed > 0) {
      arm.why_untimed = fmt::format("does not fit in memory: it needs {} a rank", format_bytes(needed));
    }
  } else if (!arm.p50) {
    arm.why_untimed = arm.basis == Basis::kShared ? "was checked on a shared GPU, without times" : "has no known link";
    if (!params.text("link_lacks_sizes").empty()) arm.why_untimed = "needs all-reduce times that the link lacks";
  }
  return arm;
}

bool is_faster(const ArmSummary* first, const ArmSummary* second) {
  const auto order = [](const ArmSummary* arm) {
    return std::pair(arm->p50.value_or(INFINITY), arm->metric("compute_seconds").value_or(INFINITY));
  };
  return order(first) < order(second);
}

struct BreakEven {
  double seconds;
  std::string sentence;
};

/// The all-reduce time at which the arm on several GPUs takes as long as the arm on one.
std::optional<BreakEven> break_even(const ArmSummary& single, const ArmSummary& parallel) {
  const std::optional<double> compute = parallel.metric("compute_seconds");
  const double collectives = parallel.metric("collectives_per_token").value_or(0);
  if (!single.p50 || !compute || collectives <= 0) return std::nullopt;
  const double seconds = (*single.p50 - *compute) / collectives;
  if (seconds <= 0) {
    return BreakEven{seconds,
                     fmt::format("No all-reduce latency lets {} win: it takes {} with no communication at all.",
                                 parallel.label, format_seconds(*compute))};
  }
  std::string sentence = fmt::format("The answer flips at an all-reduce latency of {}: below it {} wins, above it {}",
                                     format_seconds(seconds), parallel.label, single.label);
  if (parallel.p50) {
    sentence +=
        fmt::format(" ({} {})", parallel.basis == Basis::kProjected ? "the link profile gives" : "here one costs",
                    format_seconds(std::max(0.0, *parallel.p50 - *compute) / collectives));
  }
  return BreakEven{seconds, sentence + "."};
}

void name_winner(const ArmSummary& faster, const ArmSummary& slower, DecodeAnswer& answer) {
  if (!slower.p50) {
    const ArmSummary& untimed = faster.p50 ? slower : faster;
    answer.sentence = fmt::format("No winner: {} {}.", untimed.label, untimed.why_untimed);
    return;
  }
  answer.gap = *slower.p50 / *faster.p50 - 1;
  const std::string times = fmt::format("{} a token against {} for {}", format_seconds(*faster.p50),
                                        format_seconds(*slower.p50), slower.label);
  if (answer.basis == Basis::kProjected && *answer.gap < kSmallestProjectedGap) {
    answer.sentence = fmt::format("It is too close to call: {} takes {}, a projected gap of {}.", faster.label, times,
                                  format_percent(*answer.gap));
    return;
  }
  answer.winner = faster.arm;
  answer.sentence = fmt::format("{} wins ({}) with {} more tokens a second: {}.", faster.label, name_of(answer.basis),
                                format_percent(*answer.gap), times);
}

/// Sets the best arm on one GPU against the best on several; where all are of one kind, the best two.
void decide(DecodeAnswer& answer) {
  std::vector<const ArmSummary*> ranking;
  ranking.reserve(answer.arms.size());
  for (const ArmSummary& arm : answer.arms) ranking.push_back(&arm);
  std::stable_sort(ranking.begin(), ranking.end(), is_faster);
  const ArmSummary& best = *ranking.front();
  answer.basis = best.basis;
  if (ranking.size() == 1) {
    answer.sentence = fmt::format("Nothing to compare: {} is the only arm.", best.label);
    return;
  }
  const auto of_other_kind = std::find_if(ranking.begin(), ranking.end(),
                                          [&](const ArmSummary* arm) { return (arm->gpus > 1) != (best.gpus > 1); });
  // An arm that did not run is no rival where another did.
  const bool across_kinds = of_other_kind != ranking.end() && (!(*of_other_kind)->records.empty() || !ranking[1]->p50);
  const ArmSummary& rival = across_kinds ? **of_other_kind : *ranking[1];
  if (answer.basis == Basis::kMeasured) answer.basis = rival.basis;
  name_winner(best, rival, answer);
  if (!across_kinds) return;
  answer.single_arm = (best.gpus == 1 ? &best : &rival) - answer.arms.data();
  answer.parallel_arm = (best.gpus == 1 ? &rival : &best) - answer.arms.data();
  if (const auto flip = break_even(answer.arms[answer.single_arm], answer.arms[answer.parallel_arm])) {
    answer.break_even_seconds = flip->seconds;
    answer.sentence += " " + flip->sentence;
  }
}

}  // namespace

std::string label_of(const std::string& arm) {
  std::string label = upper_case(arm);
  std::replace_if(
      label.begin(), label.end(), [](char letter) { return letter == ':' || letter == '+'; }, ' ');
  return label;
}

std::vector<DecodeAnswer> answer_decode(const std::vector<Record>& results) {
  using Question = std::tuple<std::string, int64_t, int64_t>;
  std::vector<DecodeAnswer> answers;
  std::map<Question, size_t> places;
  std::map<std::pair<Question, std::string>, std::optional<double>> first_tokens;
  for (const CaseRecords& records : group_by_case(results)) {
    const Params& params = records.front()->params;
    const std::string& suite = records.front()->suite;
    if (suite != "decode" && suite != "prefill") continue;
    const auto& [model, batch, context] =
        Question{params.text("model"), params.integer("batch"), params.integer("context")};
    const ArmSummary arm = summarize_arm(records);
    if (suite == "prefill") {
      first_tokens[{{model, batch, context}, arm.arm}] = arm.p50;
      continue;
    }
    const auto [place, is_new] = places.try_emplace({model, batch, context}, answers.size());
    if (is_new) answers.push_back({model, batch, context});
    answers[place->second].arms.push_back(arm);
  }
  for (DecodeAnswer& answer : answers) {
    for (ArmSummary& arm : answer.arms)
      arm.first_token = first_tokens[{{answer.model, answer.batch, answer.context}, arm.arm}];
    answer.gains = gains_among(answer.arms);
    decide(answer);
  }
  return answers;
}

}  // namespace rankbench
