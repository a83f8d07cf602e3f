// Divides nccl-tests' standard output into sweeps.
#include <fmt/format.h>

#include <algorithm>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "results/import/header_lines.hpp"
#include "results/import/table.hpp"

namespace rankbench::nccl_tests {
namespace {

constexpr int kMostEntries = 500'000;  // runs, ranks and rows

/// The parts of a sweep, in the order in which they are printed.
enum class Part { kVersion, kProgram, kSettings, kRanks, kTable, kFooter };

bool has_any(std::string_view text, std::initializer_list<std::string_view> phrases) {
  return std::any_of(phrases.begin(), phrases.end(),
                     [&](std::string_view phrase) { return text.find(phrase) != std::string_view::npos; });
}

class TextLogReader {
 public:
  void read(std::string_view text, int number) {
    line_number_ = number;
    const LogLine line = split_line(text, hosts_);
    if (!line.cells.empty() && !read_cells(line.cells)) read_message(as_text(line.cells));
    if (!line.comment.empty()) read_comment(line.comment);
    if (!line.message.empty()) read_message(line.message);
  }

  std::vector<Sweep> finish() { return std::move(sweeps_); }

 private:
  /// A part that is out of order belongs to the next sweep.
  Sweep& enter(Part part, bool may_repeat = false) {
    if (++entries_ > kMostEntries) {
      throw UsageError(fmt::format("it is over the limit of {} header lines and rows", kMostEntries));
    }
    if (part < part_ || (part == part_ && !may_repeat)) {
      sweeps_.push_back({.line = line_number_});
      hosts_.clear();
      columns_ = {};
      open_row_line_ = 0;
    }
    part_ = part;
    return sweeps_.back();
  }

  void note(std::string Sweep::*first, const std::string& cause) {
    if ((sweeps_.back().*first).empty()) sweeps_.back().*first = cause;
  }

  void fail(const std::string& cause) { note(&Sweep::failure, cause); }

  /// For when the table goes on, so that the last row will get no more.
  void close_row() {
    if (open_row_line_ > 0)
      note(&Sweep::damage, fmt::format("the row on line {} is cut short or cannot be read", open_row_line_));
    open_row_line_ = 0;
  }

  bool read_cells(Words cells) {
    if (std::optional<Row> row = start_row(cells, columns_)) {
      Sweep& sweep = enter(Part::kTable, true);
      close_row();
      if (row->timings.size() < 2) open_row_line_ = line_number_;
      sweep.rows.push_back(std::move(*row));
    } else if (open_row_line_ > 0 && continue_row(sweeps_.back().rows.back(), cells, columns_)) {
      if (sweeps_.back().rows.back().timings.size() == 2) open_row_line_ = 0;
    } else if ((part_ == Part::kRanks || part_ == Part::kTable) && resembles_row(cells)) {
      note(&Sweep::damage, fmt::format("line {} cannot be read as a row: {}", line_number_, as_text(cells)));
    } else {
      return false;
    }
    return true;
  }

  void read_comment(Words words) {
    if (starts_with_phrase(words, "nccl-tests version")) {
      enter(Part::kVersion).libraries = read_versions(words);
    } else if (starts_with_phrase(words, "collective test starting:")) {
      enter(Part::kProgram).program = as_text(words.subspan(3));
    } else if (starts_with_phrase(words, "nthread")) {
      enter(Part::kSettings).settings = read_settings(words);
    } else if (starts_with_phrase(words, "rank")) {
      read_rank(words);
    } else if (starts_with_phrase(words, "reducing maxbytes") && part_ != Part::kFooter) {
      sweeps_.back().reduced_max_bytes = number_after(words, "to");
    } else if (starts_with_phrase(words, "size count type")) {
      Sweep& sweep = enter(Part::kTable, true);
      columns_ = read_columns(words);
      sweep.shows_cpu_time = columns_.cpu_time;
      sweep.shows_largest_error = columns_.largest_error;
    } else if (starts_with_phrase(words, "bytes n type")) {
      throw UsageError(
          fmt::format("line {} has the columns of nccl-tests before 2019, which are not read", line_number_));
    } else if (!sweeps_.empty()) {
      read_footer(words);
    }
  }

  void read_rank(Words words) {
    const std::optional<int64_t> number = number_after(words, "rank");
    std::optional<RankLine> rank = read_rank_line(words);
    if (!number || !(rank || number_after(words, "pid"))) return;
    Sweep& sweep = enter(Part::kRanks, *number != 0);
    if (!rank)
      return note(&Sweep::rank_gap, fmt::format("the rank on line {} is cut short or cannot be read", line_number_));
    if (*number != std::ssize(sweep.ranks)) {
      note(&Sweep::rank_gap,
           fmt::format("line {} has rank {} where rank {} should be", line_number_, *number, sweep.ranks.size()));
    }
    hosts_.insert(rank->host);
    sweep.ranks.push_back(std::move(*rank));
  }

  void read_footer(Words words) {
    if (starts_with_phrase(words, "out of bounds values")) {
      enter(Part::kFooter).failed_checks = number_after(words, ":");
      close_row();
    } else if (starts_with_phrase(words, "avg bus bandwidth") && lower_case(words.back()) == "failed") {
      fail(as_text(words) + " (it is below NCCL_TESTS_MIN_BW)");
    } else if (starts_with_phrase(words, "incomplete:")) {  // rankbench's own
      fail(as_text(words));
    }
  }

  void read_message(const std::string& message) {
    const std::string text = lower_case(message);
    if (has_any(text, {"test nccl failure", "test cuda failure", "test timeout", "invalid number of gpus"})) {
      // After a footer it is that of a run that never got to print its header.
      if (part_ == Part::kFooter) enter(Part::kVersion);
      fail(message);
    } else if (part_ != Part::kFooter && sweeps_.back().complaint.empty() && !has_any(text, {"nccl info"}) &&
               has_any(text, {"nccl warn", "error", "failure", "segmentation fault", "signal", "killed"})) {
      sweeps_.back().complaint = message;
    }
  }

  std::vector<Sweep> sweeps_;
  Part part_ = Part::kFooter;  // as if a sweep had just ended
  Hosts hosts_;
  Columns columns_;
  int line_number_ = 0;
  int open_row_line_ = 0;  // of a row that still lacks a timing
  int entries_ = 0;
};

}  // namespace

std::vector<Sweep> read_text_log(std::string_view text) {
  TextLogReader reader;
  for (int number = 1; !text.empty(); ++number) {
    const size_t end =
        std::find_if(text.begin(), text.end(), [](char letter) { return letter == '\n' || letter == '\r'; }) -
        text.begin();
    if (end > 0) reader.read(text.substr(0, end), number);
    text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
  }
  return reader.finish();
}

}  // namespace rankbench::nccl_tests
