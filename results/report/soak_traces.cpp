#include <algorithm>
#include <array>
#include <cmath>

#include "core/text.hpp"
#include "results/report/page_data.hpp"

namespace rankbench {
namespace {

constexpr size_t kMostPoints = 240;

struct Readings {
  double step = 0;  // seconds
  std::vector<double> values;
};

double number_in(const Params& params, const std::string& key) {
  const auto found = params.values.find(key);
  const double* real = found != params.values.end() ? std::get_if<double>(&found->second) : nullptr;
  return real != nullptr ? *real : static_cast<double>(params.integer(key));
}

Readings rates_of(const Record& record) {
  Readings readings;
  for (const double seconds : record.samples) readings.values.push_back(static_cast<double>(record.flops) / seconds);
  const double soaked = record.metric("soaked_seconds").value_or(number_in(record.params, "seconds"));
  if (!record.samples.empty()) readings.step = soaked / static_cast<double>(record.samples.size());
  return readings;
}

Readings telemetry_of(const Record& record, const char* key) {
  Readings readings{number_in(record.params, "series_step_seconds")};
  if (record.params.text(key).empty()) return readings;
  for (const std::string& piece : split(record.params.text(key), ',')) {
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

}  // namespace

SoakTraces trace_soak(const CaseRecords& records) {
  struct Source {
    const char* title;
    const char* unit;
    const char* key;  // in `params`; null for the samples
  };
  constexpr std::array<Source, 5> kSources{{{"GEMM rate", "FLOP/s", nullptr},
                                            {"Temperature", "°C", "series_temperature_celsius"},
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
    if (!trace.median.empty()) soak.traces.push_back(std::move(trace));
  }
  return soak;
}

}  // namespace rankbench
