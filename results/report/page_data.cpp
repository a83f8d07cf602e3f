#include "results/report/page_data.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "core/text.hpp"
#include "results/analysis/run_summary.hpp"
#include "results/schema_fields.hpp"

namespace rankbench {
namespace {

using Json = nlohmann::ordered_json;

/// Five digits: two more than the page shows, and a third of the size.
Json rounded(std::optional<double> value) {
  if (!value || !std::isfinite(*value)) return nullptr;
  std::array<char, 32> text{};
  const auto written = std::to_chars(text.begin(), text.end(), *value, std::chars_format::scientific, 4);
  std::from_chars(text.begin(), written.ptr, *value);
  return *value;
}

Json rounded(const std::vector<double>& values) {
  Json list = Json::array();
  for (const double value : values) list.push_back(rounded(value));
  return list;
}

/// Numbers each distinct value, so that the page holds it once.
template <class T>
struct Pool {
  std::map<T, size_t> numbers;
  Json values = Json::array();

  size_t number_of(const T& value) {
    const auto [entry, is_new] = numbers.try_emplace(value, numbers.size());
    if (is_new) values.push_back(value);
    return entry->second;
  }
};

struct Pools {
  Pool<std::vector<int>> groups;
  Pool<std::string> reasons;
};

Json ranks_of(const Run& run) {
  Json ranks = Json::array();
  for (const RankInfo& rank : run.ranks) {
    ranks.push_back({{"rank", rank.rank},
                     {"host", rank.host},
                     {"seat", rank.local_rank},
                     {"device", rank.device.name},
                     {"uuid", rank.device.uuid}});
  }
  return ranks;
}

/// The names of the cases that the verdict points at, the findings' first.
Json flagged_cases(const std::optional<Verdict>& verdict) {
  Pool<std::string> names;
  if (!verdict) return names.values;
  for (const std::vector<Finding>* findings : {&verdict->findings, &verdict->warnings}) {
    for (const Finding& finding : *findings) names.number_of(finding.name);
  }
  return names.values;
}

Json column_of(const CaseRecords& records, const auto& value_of) {
  Json column = Json::array();
  for (const Record* record : records) column.push_back(value_of(*record));
  return column;
}

Json gauges_of(const CaseRecords& records) {
  Json gauges = Json::object();
  for (const char* key : {"share_of_ceiling", "max_temperature_celsius", "median_power_watts", "median_sm_clock_hz"}) {
    if (!median_metric(records, key)) continue;
    gauges[key] = column_of(records, [&](const Record& record) { return rounded(record.metric(key)); });
  }
  return gauges;
}

Json series_of(const CaseSummary& summary, Pools& pools) {
  const CaseRecords& records = summary.records;
  const Record& first = *records.front();
  const auto fault_of = [&](const Record& record) {
    return record.reason.empty() ? Json(-1) : Json(pools.reasons.number_of(record.reason));
  };
  const auto rate_of = [](const Record& record) {
    const std::optional<Rate> rate = throughput_of(record);
    return rate ? rounded(rate->value) : Json();
  };
  const auto seconds_of = [](const Record& record) {
    return record.seconds ? rounded(record.seconds->median) : Json();
  };
  std::string statuses;
  std::string bases;
  for (const Record* record : records) {
    statuses += name_of(record->status)[0];
    bases += name_of(record->basis)[0];
  }
  return {{"label", summary.label},
          {"name", first.name},
          {"suite", first.suite},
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

Json decode_of(const DecodeAnswer& answer) {
  Json arms = Json::array();
  for (const ArmSummary& arm : answer.arms) {
    Json parts = Json::object();
    for (const char* key : {"compute_seconds", "head_seconds", "projection_seconds", "attention_seconds", "mlp_seconds",
                            "all_reduce_seconds"}) {
      parts[key] = or_null(arm.metric(key));
    }
    arms.push_back({{"arm", arm.arm},
                    {"label", arm.label},
                    {"basis", name_of(arm.basis)},
                    {"seconds", or_null(arm.p50)},
                    {"whyUntimed", arm.why_untimed},
                    {"parts", parts}});
  }
  return {{"arms", arms},
          {"winner", or_null(answer.for_one_user.winner)},
          {"winnerPerGpu", or_null(answer.per_gpu.winner)},
          {"breakEven", or_null(answer.break_even_seconds)},
          {"single", answer.single_arm},
          {"parallel", answer.parallel_arm}};
}

Json soaks_of(const Report& report) {
  Json soaks = Json::array();
  for (size_t i = 0; i < report.summaries.size(); ++i) {
    if (report.summaries[i].records.front()->suite != "soak") continue;
    const SoakTraces soak = trace_soak(report.summaries[i].records);
    if (soak.traces.empty()) continue;
    Json traces = Json::array();
    for (const Trace& trace : soak.traces) {
      traces.push_back({{"title", trace.title},
                        {"unit", trace.unit},
                        {"step", trace.step},
                        {"least", rounded(trace.least)},
                        {"median", rounded(trace.median)},
                        {"greatest", rounded(trace.greatest)},
                        {"slowest", rounded(trace.of_slowest)}});
    }
    soaks.push_back({{"series", i},
                     {"slowest", report.ranks.locate(soak.slowest->ranks)},
                     {"noTelemetry", soak.slowest->params.text("no_telemetry")},
                     {"traces", traces}});
  }
  return soaks;
}

void make_printable(Json& json) {
  if (json.is_string()) json = printable(json.get_ref<const std::string&>());
  if (json.is_structured()) std::ranges::for_each(json, make_printable);
}

}  // namespace

std::string page_data(const Report& report) {
  Pools pools;
  Json data = {{"drill", !report.run.info.drill.empty()},
               {"device", ran_on_gpus(report.run) ? "GPU" : "rank"},
               {"ranks", ranks_of(report.run)},
               {"flagged", flagged_cases(report.run.verdict)},
               {"soaks", soaks_of(report)},
               {"decode", Json::array()},
               {"series", Json::array()}};
  for (const DecodeAnswer& answer : report.decode) data["decode"].push_back(decode_of(answer));
  for (const CaseSummary& summary : report.summaries) data["series"].push_back(series_of(summary, pools));
  data["groups"] = std::move(pools.groups.values);
  data["reasons"] = std::move(pools.reasons.values);
  make_printable(data);
  std::string text;
  for (const char letter : one_line(data)) {
    if (letter == '<') {
      text += "\\u003c";
    } else {
      text += letter;
    }
  }
  return text;
}

}  // namespace rankbench
