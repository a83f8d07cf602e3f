#include "results/analysis/rate.hpp"

#include <algorithm>
#include <array>

#include "core/units.hpp"

namespace rankbench {
namespace {

/// Each key with its unit, in the order of preference.
const auto& rate_metrics() {
  static const std::array<std::pair<std::string, const char*>, 3> kMetrics{
      {{"tokens_per_second", "tok/s"}, {"busbw", "B/s bus"}, {"flops_per_second", "FLOP/s"}}};
  return kMetrics;
}

}  // namespace

bool is_rate_metric(const std::string& key) {
  return std::ranges::any_of(rate_metrics(), [&](const auto& metric) { return metric.first == key; });
}

std::optional<Rate> throughput_of(const Record& record) {
  if (record.status != Status::kOk || !record.seconds) return std::nullopt;
  for (const auto& [key, unit] : rate_metrics()) {
    if (const std::optional<double> value = record.metric(key)) return Rate{*value, unit};
  }
  return Rate{static_cast<double>(record.bytes) / record.seconds->median, "B/s"};
}

std::optional<Rate> throughput_of(const CaseRecords& records) {
  std::optional<Rate> rate;
  std::vector<double> values;
  for (const Record* record : records) {
    const std::optional<Rate> own = throughput_of(*record);
    if (!rate) rate = own;
    if (own && own->unit == rate->unit) values.push_back(own->value);
  }
  if (rate) rate->value = median(values);
  return rate;
}

std::string format_rate(const std::optional<Rate>& rate) {
  return rate ? format_quantity(rate->value, rate->unit) : "-";
}

}  // namespace rankbench
