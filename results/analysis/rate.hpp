// A case's throughput, in the unit that suits it: tokens, bus bytes, operations or bytes a second.
#pragma once

#include "results/schema/record.hpp"

namespace rankbench {

struct Rate {
  double value = 0;
  const char* unit = "";
};

/// Empty unless the record is right and timed.
std::optional<Rate> throughput_of(const Record& record);

/// The median over the records that have one.
std::optional<Rate> throughput_of(const CaseRecords& records);

/// Whether `throughput_of` reads this metric.
bool is_rate_metric(const std::string& key);

/// Copies between host and GPU, which vary more than other cases with what else uses the host's links.
inline bool is_host_copy(std::string_view name) {
  return name == "bandwidth/host_to_device" || name == "bandwidth/device_to_host";
}

/// "-" for none.
std::string format_rate(const std::optional<Rate>& rate);

}  // namespace rankbench
