#include "results/run_reader.hpp"

#include <array>
#include <utility>

#include "results/record_batches.hpp"
#include "results/schema/codec.hpp"
#include "results/schema_fields.hpp"

namespace rankbench {
namespace {

using namespace json_fields;

bool is_blank(std::string_view text) { return text.find_first_not_of(" \t\r\n") == std::string_view::npos; }

/// The next place that may open, close or separate something, or the end.
size_t next_punctuation(std::string_view text, size_t place) {
  static constexpr auto kIsPunctuation = [] {
    std::array<bool, 256> table{};
    for (const unsigned char letter : std::string_view("\"\\[]{},\n")) table[letter] = true;
    return table;
  }();
  while (place < text.size() && !kIsPunctuation[static_cast<unsigned char>(text[place])]) ++place;
  return place;
}

/// Cuts the items of "results" out of the text, to be parsed one by one. The rest is small, and is parsed at the end.
class RunFileReader final : public RunReader {
 public:
  explicit RunFileReader(RecordTrimmer trim) : records_(std::move(trim)) {}

  void feed(std::string_view piece) override {
    if (piece.empty()) return;
    size_t taken = 0;
    const auto take_up_to = [&](size_t end) {
      (in_results_ ? item_ : rest_).append(piece.substr(taken, end - taken));
      taken = end;
    };
    size_t i = std::exchange(starts_escaped_, false) ? 1 : 0;
    for (; (i = next_punctuation(piece, i)) < piece.size(); ++i) {
      const char letter = piece[i];
      if (letter == '"') {
        in_string_ = !in_string_;
        if (depth_ != 1 || in_string_) continue;
        take_up_to(i + 1);
        after_key_ = rest_.ends_with(R"("results")");
      } else if (in_string_) {
        if (letter == '\\') starts_escaped_ = ++i == piece.size();
      } else if (letter == '\n') {
        if (in_results_) rest_ += '\n';  // so that a later fault has the right line
      } else if (letter == '[' || letter == '{') {
        if (++depth_ != 2 || letter != '[' || !after_key_) continue;
        take_up_to(i + 1);
        in_results_ = true;
      } else if (letter != '\\') {
        if (in_results_ && depth_ == 2) {
          take_up_to(i);
          in_results_ = letter == ',';
          if (in_results_ || records_.count() > 0 || !is_blank(item_)) records_.add(std::exchange(item_, {}));
          taken += in_results_ ? 1 : 0;
        }
        depth_ -= letter != ',' ? 1 : 0;
      }
    }
    take_up_to(piece.size());
  }

  /// The schema is checked first: another program's "results" are no records.
  Run finish() override {
    if (in_results_) {
      throw UsageError(fmt::format("not valid JSON, or cut short: it ends within result {}", records_.count() + 1));
    }
    const Json document = parse(rest_);
    Run run = read_run_head(document);
    run.results = required(document, "results", [&](const Json& emptied) {
      if (!emptied.is_array()) throw UsageError(fmt::format("expected an array, found {}", emptied.type_name()));
      if (!emptied.empty()) throw UsageError("the key must be spelled without escapes");
      return records_.finish();
    });
    return run;
  }

 private:
  RecordBatches records_;
  int64_t depth_ = 0;
  bool in_string_ = false;
  bool starts_escaped_ = false;  // the last piece ended in a string's backslash
  bool after_key_ = false;
  bool in_results_ = false;
  std::string item_;
  std::string rest_;
};

/// Whether a line is valid JSON as far as it goes, and unfinished: cut, and then saved again by an editor.
bool stops_short(std::string_view line) {
  line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
  try {
    return Json::parse(line).is_discarded();
  } catch (const Json::parse_error& error) {
    return error.byte > line.size();
  } catch (const Json::exception&) {
    return false;
  }
}

class JournalReader final : public RunReader {
 public:
  explicit JournalReader(RecordTrimmer trim) : trim_(std::move(trim)) {}

  void feed(std::string_view piece) override {
    for (size_t end = piece.find('\n'); end != std::string_view::npos; end = piece.find('\n')) {
      line_ += piece.substr(0, end);
      piece.remove_prefix(end + 1);
      end_line(true);
    }
    line_ += piece;
  }

  Run finish() override {
    end_line(false);
    if (!run_) throw UsageError("it is empty");
    if (!run_->info.complete) run_->info.outcome = outcome_of(run_->results, false);
    return std::move(*run_);
  }

 private:
  void end_line(bool has_line_end) {
    ++lines_;
    if (is_blank(line_)) return line_.clear();
    if (!fault_unless_last_.empty()) throw UsageError(fault_unless_last_);
    try {
      within(fmt::format("line {}", lines_), [&] { read_line(); });
    } catch (const UsageError& error) {
      if (!run_ || !(has_line_end ? stops_short(line_) : !Json::accept(line_))) throw;
      fault_unless_last_ = error.what();
    }
    line_.clear();
  }

  void read_line() {
    if (!run_) {
      run_ = read_run_head(parse(line_));
    } else if (std::optional<Record> record = parse_journal_record(line_)) {
      if (trim_) trim_(*record);
      run_->results.push_back(std::move(*record));
    } else {
      const Json json = parse(line_);
      run_->info = required(json, "run", read_run_info);
      optional(json, "verdict", run_->verdict, read_verdict);
    }
  }

  RecordTrimmer trim_;
  std::optional<Run> run_;
  std::string line_;
  size_t lines_ = 0;
  std::string fault_unless_last_;
};

Run read_whole(RunReader& reader, std::string_view text) {
  reader.feed(text);
  return reader.finish();
}

}  // namespace

std::unique_ptr<RunReader> run_file_reader(RecordTrimmer trim) {
  return std::make_unique<RunFileReader>(std::move(trim));
}

std::unique_ptr<RunReader> journal_reader(RecordTrimmer trim) {
  return std::make_unique<JournalReader>(std::move(trim));
}

Run parse_run(std::string_view json) { return read_whole(*run_file_reader(), json); }

Run parse_journal(std::string_view text) { return read_whole(*journal_reader(), text); }

}  // namespace rankbench
