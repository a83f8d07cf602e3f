// What a report is made of, for HTML and Markdown alike. Every string is plain text, which the writer escapes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "results/schema/verdict.hpp"

namespace rankbench {

struct Cell {
  std::string text;
  std::optional<double> order;  // what it sorts by, if not by its text
  std::string marks;            // shown after the text, so as to stand out
  std::string command;
};

struct Table {
  std::string alignment;  // an 'l' or an 'r' for each column
  std::vector<std::string> header;
  std::vector<std::vector<Cell>> rows;
  bool is_list = true;  // whether it makes sense to sort and filter its rows
};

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
  virtual void list(const std::vector<std::string>& items) = 0;
  virtual void command(const std::string& text) = 0;
  virtual void table(const Table& table) = 0;

  /// A place for the page's script to fill; `kind` is a key of `kFigures` in page/main.js.
  virtual void figure(const char* kind, size_t index) = 0;
};

}  // namespace rankbench
