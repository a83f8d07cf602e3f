#include "results/schema/codec.hpp"

#include <sstream>

#include "results/schema/fields.hpp"

namespace rankbench {
namespace {

constexpr std::string_view kSchema = "rankbench/1";

template <class T>
void write_list(std::ostream& out, const char* key, const std::vector<T>& items, const char* line_end) {
  out << ',' << line_end << '"' << key << "\": [";
  for (size_t i = 0; i < items.size(); ++i) out << (i > 0 ? "," : "") << line_end << json::dump(items[i]);
  out << line_end << ']';
}

/// The head is what run.json and a journal's first line share: all but the records.
void write_head(std::ostream& out, const Run& run, const char* line_end) {
  const auto write = [&](const char* key, const auto& value) {
    out << ',' << line_end << '"' << key << "\": " << json::dump(value);
  };
  out << R"("schema": ")" << kSchema << '"';
  write("run", run.info);
  if (run.plan) write("plan", *run.plan);
  if (run.verdict) write("verdict", *run.verdict);
  if (run.earlier_verdict) write("earlier_verdict", *run.earlier_verdict);
  write_list(out, "ranks", run.ranks, line_end);
  if (run.health) write_list(out, "health", *run.health, line_end);
}

Run read_head(const json::Value& head) {
  const json::Value* named = json::type_of(head) == json::Type::kObject ? json::find(head, "schema") : nullptr;
  const bool is_text = named != nullptr && json::type_of(*named) == json::Type::kString;
  const std::string_view schema = is_text ? json::text_of(*named) : "";
  if (!schema.starts_with("rankbench/")) {
    throw UsageError(fmt::format(R"(this is not a rankbench run: it has no "schema": "{}")", kSchema));
  }
  if (schema != kSchema) {
    throw UsageError(fmt::format("its schema is {:.40} and this rankbench reads {}; use a newer one", schema, kSchema));
  }
  Run run{json::required<RunInfo>(head, "run"), json::required<std::vector<RankInfo>>(head, "ranks")};
  json::optional(head, "plan", run.plan);
  json::optional(head, "verdict", run.verdict);
  json::optional(head, "earlier_verdict", run.earlier_verdict);
  json::optional(head, "health", run.health);
  return run;
}

void add_record(const json::Value& value, const RecordTrimmer& trim, std::vector<Record>& records) {
  records.push_back(json::read<Record>(value));
  if (trim) trim(records.back());
}

class JournalReader {
 public:
  explicit JournalReader(const RecordTrimmer& trim) : trim_(trim) {}

  void add_line(std::string_view line, bool has_line_end) {
    ++lines_;
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    if (line.empty()) return;
    if (!fault_unless_last_.empty()) throw UsageError(fault_unless_last_);
    try {
      add(*json::parse(line));
    } catch (const UsageError& error) {
      // A line that was cut has a line end too, once an editor has saved the file.
      const auto* syntax = dynamic_cast<const json::SyntaxError*>(&error);
      fault_unless_last_ = fmt::format("line {}: {}", lines_, error.what());
      if (!run_ || syntax == nullptr || (has_line_end && !syntax->is_cut_short)) throw UsageError(fault_unless_last_);
    }
  }

  Run finish() {
    if (!run_) throw UsageError("it is empty");
    if (!run_->info.complete) run_->info.outcome = outcome_of(run_->results, false);
    return std::move(*run_);
  }

 private:
  void add(const json::Value& line) {
    if (!run_) {
      run_ = read_head(line);
    } else if (json::contains(line, "run")) {
      run_->info = json::required<RunInfo>(line, "run");
      json::optional(line, "verdict", run_->verdict);
    } else {
      add_record(line, trim_, run_->results);
    }
  }

  const RecordTrimmer& trim_;
  std::optional<Run> run_;
  size_t lines_ = 0;
  std::string fault_unless_last_;
};

}  // namespace

std::string to_json(const Record& record) { return json::dump(record); }

std::string to_json(const RankInfo& rank) { return json::dump(rank); }

std::string to_json(const Requirements& plan) { return json::dump(plan); }

std::string to_json(const Verdict& verdict) { return json::dump(verdict); }

std::string to_json(const std::vector<HealthReading>& readings) { return json::dump(readings); }

std::vector<HealthReading> parse_readings(std::string_view text) {
  return json::read<std::vector<HealthReading>>(*json::parse(text));
}

Record parse_record(std::string_view text) { return json::read<Record>(*json::parse(text)); }

RankInfo parse_rank(std::string_view text) { return json::read<RankInfo>(*json::parse(text)); }

void write_run(std::ostream& out, const Run& run) {
  out << "{\n";
  write_head(out, run, "\n");
  write_list(out, "results", run.results, "\n");
  write_list(out, "decode", answer_decode(run), "\n");
  if (const auto serving = answer_serving(run); !serving.empty()) write_list(out, "serving", serving, "\n");
  out << "\n}\n";
}

Run read_run(const TextPieces& pieces, const RecordTrimmer& trim) {
  std::vector<Record> records;
  std::string fault;  // It waits for the schema's check, since another program's "results" are no records.
  const json::Document head = json::parse(pieces, "results", [&](const json::Value& item) {
    try {
      if (fault.empty()) add_record(item, trim, records);
    } catch (const UsageError& error) {
      fault = fmt::format("results: item {}: {}", records.size() + 1, error.what());
    }
  });
  Run run = read_head(*head);
  json::required(*head, "results", json::items_of);
  if (!fault.empty()) throw UsageError(fault);
  run.results = std::move(records);
  return run;
}

std::string journal_start_line(const Run& run) {
  std::ostringstream line;
  line << '{';
  write_head(line, run, "");
  line << "}\n";
  return line.str();
}

std::string journal_record_line(const Record& record) { return to_json(record) + "\n"; }

std::string journal_end_line(const RunInfo& info, const std::optional<Verdict>& verdict) {
  return fmt::format("{{\"run\": {}{}}}\n", json::dump(info), verdict ? ", \"verdict\": " + to_json(*verdict) : "");
}

Run read_journal(const TextPieces& pieces, const RecordTrimmer& trim) {
  JournalReader reader(trim);
  std::string line;
  for (std::string_view piece = pieces(); !piece.empty(); piece = pieces()) {
    for (size_t end = piece.find('\n'); end != std::string_view::npos; end = piece.find('\n')) {
      reader.add_line(line.append(piece.substr(0, end)), true);
      line.clear();
      piece.remove_prefix(end + 1);
    }
    line += piece;
  }
  reader.add_line(line, false);
  return reader.finish();
}

}  // namespace rankbench
