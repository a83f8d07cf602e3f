// The answers of the precision suites that are not a time or a rate.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/units.hpp"
#include "results/text_report.hpp"
#include "results/text_table.hpp"

namespace rankbench {
namespace {

/// Rows and columns stand in the order in which they were first given.
class CrossTable {
 public:
  explicit CrossTable(std::string caption) : caption_(std::move(caption)) {}

  void set(const std::string& row, const std::string& column, std::string cell) {
    if (std::ranges::count(rows_.front(), column) == 0) rows_.front().push_back(column);
    const auto place = static_cast<size_t>(std::ranges::find(rows_.front(), column) - rows_.front().begin());
    const auto [entry, is_new] = places_.emplace(row, rows_.size());
    if (is_new) rows_.push_back({row});
    TableRow& cells = rows_[entry->second];
    cells.resize(std::max(cells.size(), place + 1), "-");
    cells[place] = std::move(cell);
  }

  [[nodiscard]] std::string render() {
    if (rows_.size() == 1) return "";
    for (TableRow& cells : rows_) cells.resize(rows_.front().size(), "-");
    return "\n" + render_paragraph(caption_) + render_table("l" + std::string(rows_.front().size() - 1, 'r'), rows_);
  }

 private:
  std::string caption_;
  std::vector<TableRow> rows_{{""}};
  std::map<std::string, size_t> places_;
};

}  // namespace

std::string render_precision(const std::vector<CaseRecords>& cases) {
  CrossTable quant("Formats against f32, their RMS error on normal data, and a matvec's time:");
  CrossTable rows("Casts and norms, as a share of the copy bandwidth:");
  CrossTable groups("Grouped GEMMs, as a speed-up over a loop of cuBLASLt calls:");
  CrossTable layouts("The library's algorithms for each layout, or its status where it has none:");
  for (const CaseRecords& records : cases) {
    const Record& first = *records.front();
    const Params& params = first.params;
    const std::string matrix =
        fmt::format("{} {}x{}", params.text("format"), params.integer("rows"), params.integer("cols"));
    const std::string gemm = fmt::format("{}x{}x{}", params.integer("m"), params.integer("n"), params.integer("k"));
    if (const auto ratio = median_metric(records, "compression_ratio")) {
      quant.set(matrix, "smaller by", fmt::format("{:.2f}x", *ratio));
      quant.set(matrix, "error", fmt::format("{:.2g}", median_metric(records, "rms_error").value_or(NAN)));
      if (const auto seconds = median_seconds(records))
        quant.set(matrix, first.name.ends_with("/unpack") ? "unpacked first" : "packed", format_seconds(*seconds));
    }
    if (const auto share = median_metric(records, "share_of_copy")) {
      const std::string of_norm = params.text("kind") + (params.text("pass") == "backward" ? " backward" : " norm");
      const std::string of_cast = params.text("direction") + (params.text("amax") == "current" ? ", two passes" : "");
      rows.set(matrix, first.suite == "norm" ? of_norm : of_cast, format_percent(*share));
    }
    if (const auto speedup = median_metric(records, "speedup_over_loop")) {
      groups.set(
          fmt::format("{} {}x{} {}", params.text("format"), params.integer("experts"), gemm, params.text("load")),
          params.text("pass"), fmt::format("{:.2f}x", *speedup));
    }
    if (params.values.contains("library_status")) {
      const int64_t algorithms = params.integer("algorithms");
      layouts.set(
          params.text("format") + " " + gemm, params.text("layout"),
          algorithms > 0 ? std::to_string(algorithms) : fmt::format("status {}", params.integer("library_status")));
    }
  }
  return quant.render() + groups.render() + rows.render() + layouts.render();
}

}  // namespace rankbench
