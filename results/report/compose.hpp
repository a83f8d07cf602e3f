// What a report says, and the markup that it is said in. Each section is written once, for every format. Every string
// is plain text, which the writer escapes.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/terminal.hpp"
#include "results/report/report.hpp"
#include "results/schema/verdict.hpp"

namespace rankbench {

struct Cell {
  std::string text;
  std::optional<double> order;                                // what it sorts by, if not by its text
  std::string marks;                                          // shown after the text, so as to stand out
  std::vector<std::pair<const char*, std::string>> commands;  // each after what it is for
};

struct Table {
  std::string alignment;  // an 'l' or an 'r' for each column
  TableRow header;
  std::vector<std::vector<Cell>> rows;
  bool is_list = true;                 // whether it makes sense to sort and filter its rows
  std::vector<std::string> sentences;  // one for each row, where the rows are too wide for a terminal
  size_t most_on_terminal = SIZE_MAX;
};

/// A table that is read as a whole and not sorted. The first row is its header.
inline Table fixed_table(std::string alignment, const std::vector<TableRow>& rows) {
  Table table{.alignment = std::move(alignment), .header = rows.front(), .is_list = false};
  for (size_t row = 1; row < rows.size(); ++row) {
    std::vector<Cell>& cells = table.rows.emplace_back();
    for (const std::string& text : rows[row]) cells.push_back({text});
  }
  return table;
}

/// The same with a column of labels, and figures in all the others.
inline Table figure_table(const std::vector<TableRow>& rows) {
  return fixed_table("l" + std::string(rows.front().size() - 1, 'r'), rows);
}

class Markup {
 public:
  virtual ~Markup() = default;

  /// An answer. One that is neither good nor bad has no outcome.
  virtual void banner(std::optional<Outcome> outcome, const std::string& title, const std::string& text) = 0;

  /// Something that the reader must know before using any figure.
  virtual void caution(const std::string& word, const std::string& text) = 0;

  /// Level 2 or 3.
  virtual void heading(int level, const std::string& text) = 0;
  virtual void paragraph(const std::string& text) = 0;

  /// A paragraph that a terminal sets apart from what leads up to it.
  virtual void conclusion(const std::string& text) { paragraph(text); }

  virtual void list(const std::vector<std::string>& items, size_t most_on_terminal) = 0;
  virtual void command(const std::string& text) = 0;

  /// A file's text, line by line.
  virtual void listing(const std::string& text) = 0;
  virtual void table(const Table& table) = 0;

  /// A place for the page's script to fill; `kind` is a key of `kFigures` in page/main.js.
  virtual void figure(const char* /*kind*/, size_t /*index*/) {}
};

/// What a composition says, in each format. That page has no figures, and no data beside its text.
using Composition = std::function<void(Markup& out)>;
std::string as_text(const Composition& compose);
std::string as_markdown(const Composition& compose);
std::string as_plain_page(const std::string& title, const Composition& compose);

/// A document's opening: the verdict with its findings, or the outcome and the decode winner.
void compose_answer(const Report& report, Markup& out);

/// What follows it: figures, tables and the environment.
void compose_evidence(const Report& report, Markup& out);

/// The same sections for a terminal, where the end stays on the screen: the outcome and the decode answer come last.
void compose_summary(const Report& report, Markup& out);

void compose_comparison(const Run& base, const Run& next, const RunComparison& comparison, Markup& out);

/// All that the run knows of one host, for its supplier.
void compose_ticket(const Report& report, const std::string& host, Markup& out);

/// Whether its verdict is on a delivery of nodes. Its report then leaves out how to serve a model.
bool is_delivery(const Run& run);

/// The opening of such a run's document, for the person who signs it.
void add_delivery(const Report& report, Markup& out);

/// The plan, the soak's length and what the run was held to.
void add_terms(const Run& run, Markup& out);

/// All of a verdict but its headline. With a report, each finding has the marks of its case's records.
void add_verdict(const Verdict& verdict, const Report* report, Markup& out);
void add_findings(const std::vector<Finding>& findings, bool fail, const Report* report, Markup& out);

void add_cautions(const Run& run, Markup& out);

/// The errors that came during the run. For one host, also its temperatures and the counts that it had before.
void add_health(const Report& report, const std::optional<std::string>& host, Markup& out);

/// What the suites found besides times and rates, in a table for each question that the run can answer.
void add_suite_tables(const Report& report, Markup& out);

/// Each decode comparison's table, notes and answer.
void add_decode(const Report& report, Markup& out);

/// The winners of the decode comparisons, in one table if there are several.
void add_winners_table(const Report& report, Markup& out);

/// Each serving question's table and answer.
void add_serving(const Report& report, Markup& out);
std::string serving_title(const ServingAnswer& answer, const Run& run);

/// A banner for each serving question, and for each decode comparison if they are few; then `add_winners_table`.
void add_winners(const Report& report, Markup& out);

}  // namespace rankbench
