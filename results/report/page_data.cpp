#include "results/report/page_data.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/json.hpp"
#include "core/text.hpp"
#include "results/analysis/run_summary.hpp"

namespace rankbench {
namespace {

using json::Object;

/// Five digits: two more than the page shows, and a third of the size.
std::optional<double> rounded(std::optional<double> value) {
  if (!value || !std::isfinite(*value)) return std::nullopt;
  std::array<char, 32> text{};
  const auto written = std::to_chars(text.begin(), text.end(), *value, std::chars_format::scientific, 4);
  std::from_chars(text.begin(), written.ptr, *value);
  return value;
}

template <class T>
auto each_of(const std::vector<T>& items, const auto& value_of) {
  std::vector<decltype(value_of(items.front()))> values;
  values.reserve(items.size());
  for (const T& item : items) values.push_back(value_of(item));
  return values;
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

auto column_of(const CaseRecords& records, const auto& value_of) {
  return each_of(records, [&](const Record* record) { return value_of(*record); });
}

Object gauges_of(const CaseRecords& records) {
  Object gauges;
  for (const char* key : {"share_of_ceiling", "max_temperature_celsius", "median_power_watts", "median_sm_clock_hz"}) {
    if (!median_metric(records, key)) continue;
    gauges.emplace_back(key, column_of(records, [&](const Record& record) { return rounded(record.metric(key)); }));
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
  return {{"label", printable(summary.label)},
          {"name", printable(first.name)},
          {"suite", printable(first.suite)},
          {"unit", summary.rate ? summary.rate->unit : ""},
          {"statuses", statuses},
          {"bases", bases},
          {"groups", column_of(records, [&](const Record& record) { return pools.groups.number_of(record.ranks); })},
          {"attempts", column_of(records, [](const Record& record) { return record.attempt; })},
          {"reasons", column_of(records, fault_of)},
          {"seconds", column_of(records, seconds_of)},
          {"rates", column_of(records, rate_of)},
          {"gauges", gauges_of(records)}};
}

std::optional<std::string> winner_of(const Contest& contest) {
  return contest.winner ? std::optional(printable(*contest.winner)) : std::nullopt;
}

Object decode_of(const DecodeAnswer& answer) {
  std::vector<Object> arms;
  for (const ArmSummary& arm : answer.arms) {
    Object parts;
    for (const char* key : {"compute_seconds", "head_seconds", "projection_seconds", "attention_seconds", "mlp_seconds",
                            "all_reduce_seconds"}) {
      parts.emplace_back(key, arm.metric(key));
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
                     {"noTelemetry", printable(soak.slowest->params.text("no_telemetry"))},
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
              {"soaks", soaks_of(report)},
              {"decode", each_of(report.decode, decode_of)},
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
