// A record as JSON. Records are nearly all of a large run, so these are made for speed.
#pragma once

#include <string_view>

#include "results/schema/record.hpp"

namespace rankbench {

/// Each on one line.
std::string to_json(const Record& record);
std::string to_json(const Params& params);
std::string to_json(const std::map<std::string, double>& metrics);

/// Ignores keys that it does not know, and throws UsageError naming what is wrong with the rest.
Record parse_record(std::string_view json);

/// The same, but empty for a journal's end line.
std::optional<Record> parse_journal_record(std::string_view json);

}  // namespace rankbench
