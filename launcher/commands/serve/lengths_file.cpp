#include "launcher/commands/serve/lengths_file.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <boost/tokenizer.hpp>
#include <cmath>

#include "core/json.hpp"
#include "core/text.hpp"

namespace rankbench {
namespace {

constexpr size_t kLongestRow = 4 << 20;
constexpr std::array kSides{"input", "output"};
constexpr const char* kUsualNames = "input_tokens and output_tokens";

/// 0 for an input's length and 1 for an output's, under the names of OpenAI's usage, vLLM's and NVIDIA's benchmarks,
/// and the Azure, BurstGPT and Mooncake traces. Letter case, blanks and punctuation are free.
std::optional<size_t> side_named(std::string_view column) {
  std::string name = lower_case(column);
  std::erase_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  if (name == "isl" || name == "osl") return name == "osl" ? 1 : 0;
  for (const char* ending : {"", "tokens", "length", "len", "sequencelength"}) {
    const auto is_among = [&](std::initializer_list<std::string> stems) {
      return std::ranges::any_of(stems, [&](const std::string& stem) {
        return name == stem + ending && (*ending != 0 || stem.ends_with("put"));
      });
    };
    if (is_among({"input", "prompt", "context", "request"})) return 0;
    if (is_among({"output", "completion", "generated", "response"})) return 1;
  }
  return std::nullopt;
}

int length_in(std::string_view text, size_t side) {
  const double length = parse_finite(text).value_or(-1);
  if (length >= 0 && length <= kMostRequestTokens && length == std::floor(length)) return static_cast<int>(length);
  throw UsageError(fmt::format("its {} length is '{:.40}', not a whole number of tokens up to {}", kSides.at(side),
                               text, kMostRequestTokens));
}

Lengths read_json_row(std::string_view line) {
  if (line.front() == '[') throw UsageError("this is a JSON array, not JSON Lines; `jq -c '.[]'` converts it");
  const json::Document row = json::parse(line);
  std::array<std::optional<int>, 2> found;
  for (const json::Value* object : {row.get(), json::find(*row, "usage")}) {
    if (object == nullptr) continue;
    for (const auto& [key, value] : json::members_of(*object)) {
      const std::optional<size_t> side = side_named(key);
      // "input" and "output" may as well be the texts.
      if (!side || (json::type_of(*value) != json::Type::kNumber && std::ranges::count(kSides, lower_case(key)) > 0))
        continue;
      // BigQuery and protobuf export 64-bit integers as strings.
      const bool is_string = json::type_of(*value) == json::Type::kString;
      const int length = length_in(is_string ? std::string(json::text_of(*value)) : json::dump(*value), *side);
      if (found.at(*side).value_or(length) != length)
        throw UsageError(fmt::format("it has two different {} lengths", kSides.at(*side)));
      found.at(*side) = length;
    }
  }
  if (!found[0] || !found[1])
    throw UsageError(
        fmt::format("it has no {} length, under keys such as {}", kSides.at(found[0] ? 1 : 0), kUsualNames));
  return {*found[0], *found[1]};
}

class CsvRows {
 public:
  /// None for the header, which two columns of numbers can do without.
  std::optional<Lengths> read(std::string_view line) {
    const bool is_first = separator_.empty();
    if (is_first)
      separator_ = std::ranges::max({',', ';', '\t'}, {}, [&](char mark) { return std::ranges::count(line, mark); });
    const boost::tokenizer<boost::escaped_list_separator<char>, std::string_view::const_iterator> fields(
        line, {"", separator_, "\""});
    std::vector<std::string> cells(fields.begin(), fields.end());
    for (std::string& cell : cells) cell = split(cell, '\n').front();
    if (is_first) width_ = cells.size();
    if (is_first && !(width_ == 2 && parse_finite(cells.front()))) {
      columns_ = {column_of(cells, 0), column_of(cells, 1)};
      return std::nullopt;
    }
    if (std::ranges::count(cells, "") == std::ssize(cells)) return std::nullopt;
    if (cells.size() != width_)
      throw UsageError(fmt::format("it has {}, and the first line has {}", counted(cells.size(), "column"), width_));
    return Lengths{length_in(cells[columns_[0]], 0), length_in(cells[columns_[1]], 1)};
  }

 private:
  /// Beside one that says more, a column called "input" or "output" has the text.
  static size_t column_of(const std::vector<std::string>& header, size_t side) {
    std::vector<size_t> columns;
    for (size_t column = 0; column < header.size(); ++column) {
      if (side_named(header[column]) == side) columns.push_back(column);
    }
    if (columns.size() > 1)
      std::erase_if(columns, [&](size_t column) { return lower_case(header[column]) == kSides.at(side); });
    if (columns.size() == 1) return columns.front();
    throw UsageError(fmt::format(
        "it needs one column for the {} length and has {}; start the file with a header, such as one with {}",
        kSides.at(side), columns.size(), kUsualNames));
  }

  std::string separator_;
  size_t width_ = 0;
  std::array<size_t, 2> columns_{0, 1};
};

/// In CSV a line's end within quotes is part of a cell.
size_t end_of_row(std::string_view text, bool is_json) {
  bool is_quoted = false;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"' && !is_json) is_quoted = !is_quoted;
    if (!is_quoted && (text[at] == '\n' || text[at] == '\r')) return at;
    if (at > kLongestRow) throw UsageError("it is over the limit of 4 MiB");
  }
  if (is_quoted) throw UsageError("a quote is never closed");
  return text.size();
}

}  // namespace

LengthsFile parse_lengths(std::string_view text) {
  const size_t start = text.find_first_not_of(" \t\r\n");
  const bool is_json = start != std::string_view::npos && (text[start] == '{' || text[start] == '[');
  LengthsFile file;
  CsvRows csv;
  for (int64_t number = 1; !text.empty(); ++number) {
    json::within(fmt::format("line {}", number), [&] {
      const std::string_view line = text.substr(0, end_of_row(text, is_json));
      number += std::ranges::count(line, '\n');
      text.remove_prefix(line.size());
      text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
      if (line.find_first_not_of(" \t") == std::string_view::npos) return;
      const std::optional<Lengths> row = is_json ? read_json_row(line) : csv.read(line);
      if (!row) return;
      if (row->input > 0 && row->output > 0) return file.rows.push_back(*row);
      ++file.empty_rows;
    });
  }
  if (file.rows.empty()) throw UsageError("it has no request with an input and an output");
  return file;
}

}  // namespace rankbench
