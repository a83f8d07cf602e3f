// The serving questions as tables and words.
#include <fmt/format.h>

#include "core/text.hpp"
#include "core/units.hpp"
#include "results/analysis/run_summary.hpp"
#include "results/report/compose.hpp"

namespace rankbench {
namespace {

std::string marks_of_point(const ServingArm& arm, const ServingPoint& point) {
  std::vector<std::string> marks;
  if (arm.best && arm.best->record == point.record) marks.emplace_back("its best");
  if (point.tpot_share > 1) marks.emplace_back("over TPOT");
  if (point.ttft_share > 1) marks.emplace_back("over TTFT");
  if (point.metric(metric::kRequests) < kRequestsForP99) marks.emplace_back("too few");
  if (arm.basis != Basis::kMeasured) marks.emplace_back(name_of(arm.basis));
  return join(marks, ", ");
}

Table serving_table(const ServingAnswer& answer, const Report& report) {
  Table table{.alignment = "lrrrrrrl",
              .header = {"Arm", "In flight", ran_on_gpus(report.run) ? "Tokens/s a GPU" : "Tokens/s a rank",
                         "TPOT p50, p99", "TTFT p50, p99", "Gap p50, p99", "Requests", "Marks"},
              .is_list = false};
  for (const ServingArm& arm : answer.arms) {
    for (const ServingPoint& point : arm.points) {
      const auto times = [&](Metric p50, Metric p99) {
        return Cell{fmt::format("{}, {}", format_seconds(point.metric(p50)), format_seconds(point.metric(p99)))};
      };
      table.rows.push_back({{label_of(arm.arm)},
                            {std::to_string(point.concurrency)},
                            {fmt::format("{:.0f}", point.rate)},
                            times(metric::kTpotP50Seconds, metric::kTpotP99Seconds),
                            times(metric::kTtftP50Seconds, metric::kTtftP99Seconds),
                            times(metric::kGapP50Seconds, metric::kGapP99Seconds),
                            {fmt::format("{:.0f}", point.metric(metric::kRequests))},
                            {.marks = report.marked(marks_of_point(arm, point))}});
    }
  }
  return table;
}

}  // namespace

std::string serving_title(const ServingAnswer& answer, const Run& run) {
  std::string title = fmt::format("Serving: {}, {} tokens in and {} out{}", answer.model, answer.input, answer.output,
                                  answer.is_listed ? " on average" : "");
  if (answer.limits.tpot > 0) title += ", TPOT within " + format_seconds(answer.limits.tpot);
  if (answer.limits.ttft > 0) title += ", TTFT within " + format_seconds(answer.limits.ttft);
  return title + (ran_on_gpus(run) ? "" : ", on CPUs") + (run.info.drill.empty() ? "" : " (drill)");
}

void add_serving(const Report& report, Markup& out) {
  if (report.serving.empty()) return;
  out.heading(2, "Serving");
  for (size_t i = 0; const ServingAnswer& answer : report.serving) {
    out.heading(3, serving_title(answer, report.run));
    out.figure("serving", i++);
    if (const Table table = serving_table(answer, report); !table.rows.empty()) out.table(table);
    out.paragraph(
        "Tokens are output tokens, and a gap is the time between two. These are the hardware's figures, without a "
        "serving engine's overhead.");
    out.conclusion(answer.sentence);
  }
}

}  // namespace rankbench
