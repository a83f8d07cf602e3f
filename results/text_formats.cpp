// The matched-shape table: what each format costs against q4_k on the same matrix.
#include <fmt/format.h>

#include <algorithm>

#include "core/units.hpp"
#include "results/text_report.hpp"
#include "results/text_table.hpp"

namespace rankbench {
namespace {

constexpr const char* kYardstick = "q4_k";
constexpr size_t kShapesAcross = 3;

struct Cost {
  double seconds;
  double device_bytes;
};

struct ShapeCosts {
  int64_t rows;
  int64_t cols;
  std::map<std::string, Cost> by_format;

  [[nodiscard]] TableRow cells(const std::string& format) const {
    const auto found = by_format.find(format);
    if (found == by_format.end()) return {"-", "-", "-", "-"};
    const auto [seconds, bytes] = found->second;
    const Cost& yardstick = by_format.at(kYardstick);
    return {format_seconds(seconds), fmt::format("{:.2f}", seconds / yardstick.seconds),
            fmt::format("{:.3f}", bytes / static_cast<double>(rows) / static_cast<double>(cols)),
            fmt::format("{:.2f}", seconds / bytes / (yardstick.seconds / yardstick.device_bytes))};
  }
};

std::string render_shapes(const std::vector<std::string>& formats, std::span<const ShapeCosts> shapes) {
  std::vector<TableRow> rows{{"format"}};
  for (const std::string& format : formats) rows.push_back({format});
  for (const ShapeCosts& shape : shapes) {
    rows[0].insert(rows[0].end(), {fmt::format("  {}x{}", shape.rows, shape.cols), "time", "B/w", "time/B"});
    for (size_t i = 0; i < formats.size(); ++i) {
      const TableRow cells = shape.cells(formats[i]);
      rows[i + 1].insert(rows[i + 1].end(), cells.begin(), cells.end());
    }
  }
  return render_table("l" + std::string(4 * shapes.size(), 'r'), rows);
}

}  // namespace

std::string render_formats(const std::vector<CaseRecords>& cases) {
  std::vector<ShapeCosts> shapes;
  std::vector<std::string> formats;
  std::map<std::pair<int64_t, int64_t>, size_t> places;
  for (const CaseRecords& records : cases) {
    const Params& params = records.front()->params;
    const std::optional<double> seconds = median_seconds(records);
    const std::optional<double> bytes = median_metric(records, "device_bytes");
    if (records.front()->suite != "matvec" || params.integer("tokens") != 1 || !seconds || !bytes) continue;
    const auto [place, is_new] = places.try_emplace({params.integer("rows"), params.integer("cols")}, shapes.size());
    if (is_new) shapes.push_back({params.integer("rows"), params.integer("cols")});
    const std::string format = params.text("format");
    shapes[place->second].by_format[format] = {*seconds, *bytes};
    if (std::find(formats.begin(), formats.end(), format) == formats.end()) formats.push_back(format);
  }
  std::erase_if(shapes, [](const ShapeCosts& shape) {
    return !shape.by_format.contains(kYardstick) || shape.by_format.size() < 2;
  });

  std::string text;
  for (size_t first = 0; first < shapes.size(); first += kShapesAcross) {
    text +=
        "\n" + render_shapes(formats, std::span(shapes).subspan(first, std::min(kShapesAcross, shapes.size() - first)));
  }
  return text.empty() ? text
                      : text + "B/w is device bytes a weight; time, and time a device byte, are against q4_k's.\n";
}

}  // namespace rankbench
