#include "core/terminal.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.hpp"

namespace rankbench {

std::string render_table(std::string_view alignment, const std::vector<TableRow>& rows) {
  constexpr size_t kWidestColumn = 64;  // a longer cell pushes its own row out, not every row
  std::vector<size_t> widths(alignment.size());
  for (const TableRow& row : rows) {
    for (size_t col = 0; col < row.size(); ++col) {
      widths.at(col) = std::clamp(row[col].size(), widths.at(col), kWidestColumn);
    }
  }
  std::string text;
  for (const TableRow& row : rows) {
    std::string line;
    for (size_t col = 0; col < row.size(); ++col) {
      const std::string cell = printable(row[col]);
      const std::string padding(widths[col] - std::min(widths[col], cell.size()), ' ');
      line += alignment[col] == 'r' ? fmt::format("{}{}  ", padding, cell) : fmt::format("{}{}  ", cell, padding);
    }
    text.append(line, 0, line.find_last_not_of(' ') + 1).append("\n");
  }
  return text;
}

std::string render_paragraph(std::string_view text, size_t hanging_indent) {
  constexpr size_t kWidth = 118;
  std::string paragraph;
  size_t line_start = 0;
  for (const std::string& word : split(printable(text), ' ')) {
    if (paragraph.size() - line_start + word.size() >= kWidth && !paragraph.empty()) {
      paragraph += '\n';
      line_start = paragraph.size();
      paragraph.append(hanging_indent, ' ');
    } else if (!paragraph.empty()) {
      paragraph += ' ';
    }
    paragraph += word;
  }
  return paragraph + '\n';
}

}  // namespace rankbench
