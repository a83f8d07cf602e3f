#include "results/analysis/serving_answer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/text.hpp"
#include "core/units.hpp"
#include "results/analysis/decode_answer.hpp"
#include "results/analysis/run_summary.hpp"

namespace rankbench {
namespace {

/// The search stops within 5% of the concurrency, and a hundred requests leave the rate about as unsure.
constexpr double kSmallestServingGap = 0.03;

LatencyLimits limits_in(const Params& params) { return {params[param::kTpotLimit], params[param::kTtftLimit]}; }

void add_record(const Record& record, ServingAnswer& answer) {
  const std::string name = record.params.text("arm");
  auto arm = std::ranges::find(answer.arms, name, &ServingArm::arm);
  if (arm == answer.arms.end()) arm = answer.arms.insert(arm, {name, record.basis});
  if (const auto point = ServingPoint::of(record)) {
    arm->basis = record.basis;
    arm->points.push_back(*point);
  } else if (arm->why_untimed.empty()) {
    arm->why_untimed = record.reason.empty() ? "it was checked on a shared GPU, without times" : record.reason;
    arm->untimed_concurrency = record.params.small_integer("concurrency");
  }
}

void find_best(ServingArm& arm, bool is_complete) {
  std::ranges::stable_sort(arm.points, {}, &ServingPoint::concurrency);
  for (const ServingPoint& point : arm.points) {
    if (point.meets_limits() && (!arm.best || point.record->params[param::kSearched] || point.rate > arm.best->rate))
      arm.best = point;
  }
  if (!arm.best) return;
  const auto next = std::ranges::upper_bound(arm.points, arm.best->concurrency, {}, &ServingPoint::concurrency);
  const Params& params = arm.best->record->params;
  if (next != arm.points.end()) {
    if (!next->meets_limits()) arm.binding_limit = next->tighter_limit();
  } else if (params.has(param::kFullOf)) {
    arm.binding_limit = params[param::kFullOf];
  } else if (params[param::kSearched] && arm.why_untimed.empty() && is_complete) {
    arm.binding_limit = arm.best->tighter_limit();
  }
}

class Advice {
 public:
  Advice(const ServingAnswer& answer, const Run& run)
      : answer_(answer), device_(ran_on_gpus(run) ? "GPU" : "rank"), is_complete_(run.info.complete) {}

  [[nodiscard]] std::string sentence() const {
    const ServingArm& leader = answer_.arms.front();
    if (!leader.best) return none_meets() + untimed();
    const ServingArm* second = answer_.gap ? &answer_.arms[1] : nullptr;
    std::string text = fmt::format("{} {}: {}, {}.{}", opening(), at_load(leader, *leader.best), rate(leader),
                                   latencies(*leader.best), binding(leader));
    if (second != nullptr) {
      text += fmt::format(" {} is {} behind, with {}.", at_load(*second, *second->best),
                          format_percent(1 - second->best->rate / leader.best->rate), rate(*second));
    } else if (is_complete_ && answer_.arms.size() > 1 && !answer_.arms[1].points.empty()) {
      text += " No other arm meets the limits.";
    }
    return text + too_few(*leader.best) + untimed();
  }

 private:
  static constexpr std::string_view kStopped =
      "No winner: the run stopped before its end, so it may lack arms and loads.";

  [[nodiscard]] std::string opening() const {
    if (!is_complete_) return fmt::format("{} The leader so far is", kStopped);
    return answer_.has_winner ? "Serve" : "It is too close to call. The leader is";
  }

  static std::string at_load(const ServingArm& arm, const ServingPoint& point) {
    return fmt::format("{} at {} in flight", label_of(arm.arm), counted(point.concurrency, "request"));
  }

  [[nodiscard]] std::string rate(const ServingArm& arm) const {
    return fmt::format("{}{:.0f} output tokens a second a {}", arm.basis == Basis::kProjected ? "a projected " : "",
                       arm.best->rate, device_);
  }

  static std::string latencies(const ServingPoint& point) {
    return fmt::format(
        "with a {}p99 of {} a token and {} to the first", point.record->basis == Basis::kProjected ? "projected " : "",
        format_seconds(point.metric(metric::kTpotP99Seconds)), format_seconds(point.metric(metric::kTtftP99Seconds)));
  }

  [[nodiscard]] std::string binding(const ServingArm& arm) const {
    if (arm.binding_limit == "tpot")
      return fmt::format(" The limit of {} a token binds.", format_seconds(answer_.limits.tpot));
    if (arm.binding_limit == "ttft")
      return fmt::format(" The limit of {} to the first token binds.", format_seconds(answer_.limits.ttft));
    if (arm.binding_limit == "memory") return " Memory binds.";
    if (arm.binding_limit) return " That is the most that rankbench's batch or the chunk has room for.";
    return arm.best->concurrency < arm.points.back().concurrency ? " More in flight gave no more."
                                                                 : " No higher load was measured.";
  }

  static std::string too_few(const ServingPoint& point) {
    const auto requests = static_cast<size_t>(point.metric(metric::kRequests));
    return requests < kRequestsForP99
               ? fmt::format(" That p99 rests on {}, which is too few; raise --duration or --requests.",
                             counted(requests, "request"))
               : "";
  }

  [[nodiscard]] std::string none_meets() const {
    const ServingArm& nearest = answer_.arms.front();
    if (nearest.points.empty()) return "No arm was timed.";
    const ServingPoint point = std::ranges::min(nearest.points, {}, &ServingPoint::share);
    return fmt::format("{} The nearest is {}, {}.{}", is_complete_ ? "No arm meets the limits." : kStopped,
                       at_load(nearest, point), latencies(point), too_few(point));
  }

  [[nodiscard]] std::string untimed() const {
    std::string text;
    for (const ServingArm& arm : answer_.arms) {
      if (arm.why_untimed.empty()) continue;
      const std::string load = arm.points.empty() ? "" : fmt::format(" at {} in flight", arm.untimed_concurrency);
      text += fmt::format(" {} is left out{}: {}.", label_of(arm.arm), load, arm.why_untimed);
    }
    return text;
  }

  const ServingAnswer& answer_;
  const char* device_;
  bool is_complete_;
};

void decide_serving(ServingAnswer& answer, const Run& run) {
  for (ServingArm& arm : answer.arms) find_best(arm, run.info.complete);
  std::ranges::stable_sort(answer.arms, {}, [](const ServingArm& arm) {
    if (arm.points.empty()) return HUGE_VAL;
    return arm.best ? -arm.best->rate : std::ranges::min(arm.points, {}, &ServingPoint::share).share();
  });
  const ServingArm& leader = answer.arms.front();
  const auto lead_over = [&](const ServingArm& other) { return leader.best->rate / other.best->rate - 1; };
  const auto is_behind = [&](const ServingArm& other) {
    const bool is_projected = leader.basis == Basis::kProjected || other.basis == Basis::kProjected;
    return !other.best || lead_over(other) >= (is_projected ? kSmallestProjectedGap : kSmallestServingGap);
  };
  answer.has_winner =
      run.info.complete && leader.best && std::all_of(answer.arms.begin() + 1, answer.arms.end(), is_behind);
  if (answer.arms.size() > 1 && answer.arms[1].best) answer.gap = lead_over(answer.arms[1]);
  answer.sentence = Advice(answer, run).sentence();
}

}  // namespace

std::optional<ServingPoint> ServingPoint::of(const Record& record) {
  const std::optional<double> rate = record.metric(metric::kOutputTokensPerSecondPerGpu);
  if (record.status != Status::kOk || rate.value_or(0) <= 0) return std::nullopt;
  const LatencyLimits limits = limits_in(record.params);
  return ServingPoint{&record, record.params.small_integer("concurrency"), *rate,
                      limits.share_of_tpot(record.metric(metric::kTpotP99Seconds).value_or(0)),
                      limits.share_of_ttft(record.metric(metric::kTtftP99Seconds).value_or(0))};
}

std::vector<ServingAnswer> answer_serving(const Run& run) {
  const auto question_of = [](const ServingAnswer& answer) {
    return std::tie(answer.model, answer.input, answer.output, answer.chunk, answer.is_listed, answer.limits.tpot,
                    answer.limits.ttft);
  };
  std::vector<ServingAnswer> answers;
  for (const Record& record : run.results) {
    if (record.suite != "serve") continue;
    const Params& params = record.params;
    const ServingAnswer asked{params.text("model"),    params.integer("input"), params.integer("output"),
                              params.integer("chunk"), params.flag("listed"),   limits_in(params)};
    const auto known = std::ranges::find(answers, question_of(asked), question_of);
    add_record(record, known != answers.end() ? *known : answers.emplace_back(asked));
  }
  for (ServingAnswer& answer : answers) decide_serving(answer, run);
  return answers;
}

}  // namespace rankbench
