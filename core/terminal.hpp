// Tables and paragraphs laid out for a terminal.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rankbench {

using TableRow = std::vector<std::string>;

/// Columns two spaces apart; `alignment` has an 'l' or an 'r' for each. Control characters are replaced.
std::string render_table(std::string_view alignment, const std::vector<TableRow>& rows);

/// A paragraph broken at spaces to fit a terminal, with its line end. Control characters are replaced.
std::string render_paragraph(std::string_view text, size_t hanging_indent = 0);

}  // namespace rankbench
