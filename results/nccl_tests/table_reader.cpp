#include "results/nccl_tests/table_reader.hpp"

#include <algorithm>
#include <charconv>

#include "core/text.hpp"

namespace rankbench::nccl_tests {
namespace {

/// Also "nan" and "inf", which an error or the rate of an instant call can be.
std::optional<double> parse_cell(const std::string& word) {
  double value = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
  return error == std::errc() && end == word.data() + word.size() ? std::optional(value) : std::nullopt;
}

std::optional<int64_t> parse_size(const std::string& word) {
  const std::optional<int64_t> value = parse_integer(word);
  return value && *value >= 0 && *value <= kLargestSize ? value : std::nullopt;
}

std::optional<Timing> read_timing(Words cells, const Columns& columns) {
  constexpr size_t kErrorCell = 3;
  if (cells.size() < columns.per_timing) return std::nullopt;
  std::vector<double> values;
  for (const std::string& cell : cells.first(columns.per_timing)) {
    const std::optional<double> value = parse_cell(cell);
    if (!value && (values.size() != kErrorCell || lower_case(cell) != "n/a")) return std::nullopt;
    values.push_back(value.value_or(0));
  }
  Timing timing{values[0], values[1], values[2], parse_cell(cells[kErrorCell])};
  if (columns.has_iterations) timing.iteration_min_max_p99 = {values[4], values[5], values[6]};
  return timing;
}

}  // namespace

Columns read_columns(Words heading) {
  std::vector<std::string> names;
  for (const std::string& word : heading) names.push_back(lower_case(word));
  const auto has = [&](const char* name) { return std::find(names.begin(), names.end(), name) != names.end(); };
  return {.has_root = has("root"),
          .per_timing = has("i_min") ? 8U : 4U,
          .has_iterations = has("i_min"),
          .cpu_time = has("cputime"),
          .largest_error = has("error")};
}

std::optional<Row> start_row(Words cells, const Columns& columns) {
  // Whatever comes first, such as a container's name or a time of day, is passed over.
  for (; cells.size() >= 3; cells = cells.subspan(1)) {
    const std::optional<int64_t> bytes = parse_size(cells[0]);
    const std::optional<int64_t> count = bytes ? parse_size(cells[1]) : std::nullopt;
    const std::optional<ElementType> type = count ? find_element_type(cells[2]) : std::nullopt;
    if (!type) continue;
    Row row{{*bytes, *count}, *type};
    cells = cells.subspan(3);
    // Some programs leave this column blank.
    if (const auto op = cells.empty() ? std::nullopt : find_op(cells.front())) {
      row.op = *op;
      cells = cells.subspan(1);
    }
    if (columns.has_root && !cells.empty()) {
      const int64_t root = parse_integer(cells.front()).value_or(-2);
      if (root < -1 || root > INT32_MAX) return std::nullopt;
      row.root = static_cast<int>(root);
      cells = cells.subspan(1);
    }
    continue_row(row, cells, columns);
    return row;
  }
  return std::nullopt;
}

bool continue_row(Row& row, Words cells, const Columns& columns) {
  const size_t before = row.timings.size();
  for (; row.timings.size() < 2; cells = cells.subspan(columns.per_timing)) {
    const std::optional<Timing> timing = read_timing(cells, columns);
    if (!timing) break;
    row.timings.push_back(*timing);
  }
  return row.timings.size() > before;
}

bool resembles_row(Words cells) {
  const auto is_numeric = [](const std::string& word) {
    return word.find_first_not_of("0123456789.,'") == std::string::npos;
  };
  return cells.size() > 2 && is_numeric(cells[0]) && is_numeric(cells[1]);
}

}  // namespace rankbench::nccl_tests
