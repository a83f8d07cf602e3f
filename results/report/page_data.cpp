#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/json.hpp"
#include "core/text.hpp"
#include "results/analysis/run_summary.hpp"
#include "results/report/page.hpp"

namespace rankbench {
namespace {

/// A quantity over time, among the ranks of one soak. A stretch in which nothing was read is NaN.
struct Trace {
  const char* title;
  const char* unit;
  double step = 0;  // seconds
  std::vector<double> least;
  std::vector<double> median;
  std::vector<double> greatest;
  std::vector<double> of_slowest;
};

struct SoakTraces {
  const Record* slowest = nullptr;
  std::vector<Trace> traces;
};

constexpr size_t kMostPoints = 240;

struct Readings {
  double step = 0;  // seconds
  std::vector<double> values;
};

Readings rates_of(const Record& record) {
  Readings readings;
  for (const double seconds : record.samples) readings.values.push_back(static_cast<double>(record.flops) / seconds);
  const double soaked = record.metric(metric::kSoakedSeconds).value_or(record.params[param::kSeconds]);
  if (!record.samples.empty()) readings.step = soaked / static_cast<double>(record.samples.size());
  return readings;
}

Readings telemetry_of(const Record& record, const char* key) {
  Readings readings{record.params[param::kSeriesStep]};
  const std::string series = record.params[OptionalParam<std::string>{key}];
  if (series.empty()) return readings;
  for (const std::string& piece : split(series, ',')) {
    readings.values.push_back(parse_finite(piece).value_or(NAN));
  }
  return readings;
}

/// Ranks may have stretches of different lengths, so each is read at the middle of the longest.
void fill(Trace& trace, const std::vector<Readings>& ranks, size_t slowest) {
  for (const Readings& rank : ranks) trace.step = std::max(trace.step, rank.step);
  for (size_t point = 0; point < kMostPoints; ++point) {
    const auto value_of = [&](const Readings& rank) {
      const double place = (static_cast<double>(point) + 0.5) * trace.step / rank.step;
      return place >= 0 && place < static_cast<double>(rank.values.size()) ? rank.values[static_cast<size_t>(place)]
                                                                           : NAN;
    };
    std::vector<double> values;
    for (const Readings& rank : ranks) {
      if (const double value = value_of(rank); std::isfinite(value)) values.push_back(value);
    }
    const Summary spread = values.empty() ? Summary{NAN, NAN, NAN} : summarize(values);
    trace.least.push_back(spread.min);
    trace.median.push_back(spread.median);
    trace.greatest.push_back(spread.max);
    trace.of_slowest.push_back(value_of(ranks[slowest]));
  }
  size_t points = kMostPoints;
  while (points > 0 && std::isnan(trace.median[points - 1])) --points;
  for (auto* line : {&trace.least, &trace.median, &trace.greatest, &trace.of_slowest}) line->resize(points);
}

/// Of the first attempts, since a retest is shorter.
SoakTraces trace_soak(const CaseRecords& records) {
  struct Source {
    const char* title;
    const char* unit;
    const char* key;  // in `params`; null for the samples
  };
  constexpr std::array<Source, 6> kSources{{{"GEMM rate", "FLOP/s", nullptr},
                                            {"Temperature", "°C", "series_temperature_celsius"},
                                            {"Memory temperature", "°C", "series_memory_temperature_celsius"},
                                            {"Power", "W", "series_power_watts"},
                                            {"SM clock", "Hz", "series_sm_clock_hz"},
                                            {"Memory clock", "Hz", "series_memory_clock_hz"}}};
  CaseRecords first = records;
  std::erase_if(first, [](const Record* record) { return record->attempt > 1; });
  if (first.empty()) return {};
  const auto slowest = std::ranges::max_element(
      first, {}, [](const Record* record) { return record->seconds ? record->seconds->median : 0; });
  SoakTraces soak{*slowest};
  for (const Source& source : kSources) {
    std::vector<Readings> ranks;
    for (const Record* record : first) {
      ranks.push_back(source.key != nullptr ? telemetry_of(*record, source.key) : rates_of(*record));
    }
    Trace trace{source.title, source.unit};
    fill(trace, ranks, slowest - first.begin());
    if (trace.median.size() > 1) soak.traces.push_back(std::move(trace));
  }
  return soak;
}

using json::Object;

/// Five digits: two more than the page shows, and a third of the size.
std::optional<double> rounded(std::optional<double> value) {
  if (!value || !std::isfinite(*value)) return std::nullopt;
  std::array<char, 32> text{};
  const auto written = std::to_chars(text.begin(), text.end(), *value, std::chars_format::scientific, 4);
  std::from_chars(text.begin(), written.ptr, *value);
  return value;
}

/// Numbers each distinct value, so that the page holds it once.
template <class T>
struct Pool {
  std::map<T, int> numbers;
  std::vector<T> values;

  int number_of(const T& value) {
    const auto [entry, is_new] = numbers.try_emplace(value, numbers.size());
    if (is_new) values.push_back(value);
    return entry->second;
  }
};

struct Pools {
  Pool<std::vector<int>> groups;
  Pool<std::string> reasons;
};

Object rank_of(const RankInfo& rank) {
  return {{"rank", rank.rank},
          {"host", printable(rank.host)},
          {"localRank", rank.local_rank},
          {"device", printable(rank.device.name)},
          {"uuid", printable(rank.device.uuid)}};
}

/// The names of the cases that the verdict points at, the findings' first.
std::vector<std::string> flagged_cases(const std::optional<Verdict>& verdict) {
  Pool<std::string> names;
  if (!verdict) return names.values;
  for (const std::vector<Finding>* findings : {&verdict->findings, &verdict->warnings}) {
    for (const Finding& finding : *findings) names.number_of(printable(finding.name));
  }
  return names.values;
}

/// For the map of findings. A warning on the fleet would only cover the map.
std::vector<Object> flagged_parts(const std::optional<Verdict>& verdict) {
  std::vector<Object> parts;
  if (!verdict) return parts;
  for (const bool fail : {true, false}) {
    for (const Finding& finding : fail ? verdict->findings : verdict->warnings) {
      if (finding.kind == Culprit::kFleet && (!fail || finding.name == "nodes")) continue;
      parts.push_back({{"kind", fail ? name_of(finding.kind) : "warning"},
                       {"ranks", finding.ranks},
                       {"text", printable(describe_finding(finding, fail))}});
    }
  }
  return parts;
}

auto column_of(const CaseRecords& records, const auto& value_of) {
  return each_of(records, [&](const Record* record) { return value_of(*record); });
}

Object gauges_of(const CaseRecords& records) {
  Object gauges;
  for (const Metric which :
       {metric::kShareOfCeiling, metric::kMaxTemperatureCelsius, metric::kMedianPowerWatts, metric::kMedianSmClockHz}) {
    if (!median_metric(records, which)) continue;
    gauges.emplace_back(which.key,
                        column_of(records, [&](const Record& record) { return rounded(record.metric(which)); }));
  }
  return gauges;
}

Object series_of(const CaseSummary& summary, Pools& pools) {
  const CaseRecords& records = summary.records;
  const Record& first = *records.front();
  const auto fault_of = [&](const Record& record) {
    return record.reason.empty() ? -1 : pools.reasons.number_of(record.reason);
  };
  const auto rate_of = [](const Record& record) {
    const std::optional<Rate> rate = throughput_of(record);
    return rate ? rounded(rate->value) : std::nullopt;
  };
  const auto seconds_of = [](const Record& record) {
    return record.seconds ? rounded(record.seconds->median) : std::nullopt;
  };
  std::string statuses;
  std::string bases;
  for (const Record* record : records) {
    statuses += name_of(record->status)[0];
    bases += name_of(record->basis)[0];
  }
  Object series{
      {"label", printable(summary.label)},
      {"name", printable(first.name)},
      {"suite", printable(first.suite)},
      {"unit", summary.rate ? summary.rate->unit() : ""},
      {"statuses", statuses},
      {"bases", bases},
      {"groups", column_of(records, [&](const Record& record) { return pools.groups.number_of(record.ranks); })},
      {"attempts", column_of(records, [](const Record& record) { return record.attempt; })},
      {"reasons", column_of(records, fault_of)},
      {"seconds", column_of(records, seconds_of)},
      {"rates", column_of(records, rate_of)},
      {"gauges", gauges_of(records)}};
  if (const CaseKey key(first.name); key.is_of("collective")) {
    const auto [family, variant] = key.around("bytes");
    series.insert(series.end(),
                  {{"family", printable(family)}, {"bytes", key.axes().integer("bytes")}, {"variant", variant}});
  }
  return series;
}

std::optional<std::string> winner_of(const Contest& contest) {
  return contest.winner ? std::optional(printable(*contest.winner)) : std::nullopt;
}

Object decode_of(const DecodeAnswer& answer) {
  std::vector<Object> arms;
  for (const ArmSummary& arm : answer.arms) {
    Object parts;
    for (const Metric which : {metric::kComputeSeconds, metric::kHeadSeconds, metric::kProjectionSeconds,
                               metric::kAttentionSeconds, metric::kMlpSeconds, metric::kAllReduceSeconds}) {
      parts.emplace_back(which.key, arm.metric(which));
    }
    arms.push_back({{"arm", printable(arm.arm)},
                    {"label", printable(arm.label)},
                    {"basis", name_of(arm.basis)},
                    {"seconds", arm.p50},
                    {"whyUntimed", printable(arm.why_untimed)},
                    {"parts", parts}});
  }
  return {{"arms", arms},
          {"winner", winner_of(answer.for_one_user)},
          {"winnerPerGpu", winner_of(answer.per_gpu)},
          {"breakEven", answer.break_even_seconds},
          {"single", answer.single_arm},
          {"parallel", answer.parallel_arm}};
}

Object serving_of(const ServingAnswer& answer) {
  const auto point_of = [](const ServingPoint& point) {
    return Object{{"concurrency", point.concurrency},
                  {"rate", rounded(point.rate)},
                  {"tpot", rounded(point.metric(metric::kTpotP99Seconds))},
                  {"ttft", rounded(point.metric(metric::kTtftP99Seconds))},
                  {"isLate", point.ttft_share > 1}};
  };
  const auto arm_of = [&](const ServingArm& arm) {
    return Object{{"label", printable(label_of(arm.arm))},
                  {"basis", name_of(arm.basis)},
                  {"points", each_of(arm.points, point_of)}};
  };
  return {{"tpot", answer.limits.tpot}, {"ttft", answer.limits.ttft}, {"arms", each_of(answer.arms, arm_of)}};
}

std::vector<Object> soaks_of(const Report& report) {
  std::vector<Object> soaks;
  for (size_t i = 0; i < report.summaries.size(); ++i) {
    if (report.summaries[i].records.front()->suite != "soak") continue;
    const SoakTraces soak = trace_soak(report.summaries[i].records);
    if (soak.traces.empty()) continue;
    std::vector<Object> traces;
    traces.reserve(soak.traces.size());
    for (const Trace& trace : soak.traces) {
      traces.push_back({{"title", trace.title},
                        {"unit", trace.unit},
                        {"step", trace.step},
                        {"least", each_of(trace.least, rounded)},
                        {"median", each_of(trace.median, rounded)},
                        {"greatest", each_of(trace.greatest, rounded)},
                        {"slowest", each_of(trace.of_slowest, rounded)}});
    }
    soaks.push_back({{"series", i},
                     {"slowest", printable(report.ranks.locate(soak.slowest->ranks))},
                     {"noTelemetry", printable(soak.slowest->params[param::kNoTelemetry])},
                     {"traces", traces}});
  }
  return soaks;
}

}  // namespace

std::string page_data(const Report& report) {
  Pools pools;
  Object data{{"drill", !report.run.info.drill.empty()},
              {"device", ran_on_gpus(report.run) ? "GPU" : "rank"},
              {"ranks", each_of(report.run.ranks, rank_of)},
              {"flagged", flagged_cases(report.run.verdict)},
              {"parts", flagged_parts(report.run.verdict)},
              {"soaks", soaks_of(report)},
              {"decode", each_of(report.decode, decode_of)},
              {"serving", each_of(report.serving, serving_of)},
              {"series", each_of(report.summaries, [&](const CaseSummary& item) { return series_of(item, pools); })}};
  data.emplace_back("groups", pools.groups.values);
  data.emplace_back("reasons", each_of(pools.reasons.values, printable));
  std::string text;
  for (const char letter : json::dump(data)) {
    if (letter == '<') {
      text += "\\u003c";
    } else {
      text += letter;
    }
  }
  return text;
}

}  // namespace rankbench
