#include "results/text_quant.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/units.hpp"
#include "results/text_table.hpp"

namespace rankbench {
namespace {

struct FormatRow {
  std::string format;
  TableRow figures;
  std::optional<double> packed;
  std::optional<double> unpacking;

  [[nodiscard]] TableRow cells() const {
    TableRow row{format};
    row.insert(row.end(), figures.begin(), figures.end());
    for (const std::optional<double> seconds : {packed, unpacking})
      row.push_back(seconds ? format_seconds(*seconds) : "-");
    row.push_back(packed && unpacking ? fmt::format("{:.2f}", *unpacking / *packed) : "-");
    return row;
  }
};

}  // namespace

std::string render_quant(const std::vector<CaseRecords>& cases) {
  std::map<std::pair<int64_t, int64_t>, std::vector<FormatRow>> shapes;
  for (const CaseRecords& records : cases) {
    const Record& first = *records.front();
    if (first.suite != "quant") continue;
    const std::optional<double> bits = median_metric(records, "bits_per_weight");
    const std::optional<double> ratio = median_metric(records, "compression_ratio");
    const std::optional<double> error = median_metric(records, "rms_error");
    if (!bits || !ratio || !error) continue;
    std::vector<FormatRow>& rows = shapes[{first.params.integer("rows"), first.params.integer("cols")}];
    const std::string format = first.params.text("format");
    auto row = std::ranges::find(rows, format, &FormatRow::format);
    if (row == rows.end()) row = rows.insert(row, {format});
    row->figures = {fmt::format("{:.2f}", *bits), fmt::format("{:.2f}", *ratio), fmt::format("{:.2f}%", 100 * *error)};
    (first.provider == "native" ? row->packed : row->unpacking) = median_seconds(records);
  }
  std::string text;
  for (const auto& [shape, rows] : shapes) {
    std::vector<TableRow> table{{fmt::format("{}x{}", shape.first, shape.second), "bits", "compression", "error",
                                 "packed", "unpack first", "gain"}};
    for (const FormatRow& row : rows) table.push_back(row.cells());
    text += "\n" + render_table("lrrrrrr", table);
  }
  return text.empty()
             ? text
             : text + "Compression is against f32; error is RMS, on normal data; gain is from staying packed.\n";
}

}  // namespace rankbench
