// The JSON form of results, schema "rankbench/1". Parsers ignore keys they do not know, and throw UsageError naming
// what is wrong with the rest.
#pragma once

#include <iosfwd>
#include <string>
#include <string_view>

#include "results/record_json.hpp"
#include "results/schema/run.hpp"

namespace rankbench {

constexpr std::string_view kSchema = "rankbench/1";

/// Each on one line.
std::string to_json(const RankInfo& rank);
std::string to_json(const RunInfo& info);
std::string to_json(const Requirements& plan);
std::string to_json(const Verdict& verdict);

RankInfo parse_rank(std::string_view json);

/// run.json: a rank or a record a line.
void write_run(std::ostream& out, const Run& run);
Run parse_run(std::string_view json);

/// A journal is a start line, a line for each record, and an end line.
std::string journal_start_line(const Run& run);
std::string journal_record_line(const Record& record);
std::string journal_end_line(const RunInfo& info, const std::optional<Verdict>& verdict = std::nullopt);

Run parse_journal(std::string_view text);

}  // namespace rankbench
