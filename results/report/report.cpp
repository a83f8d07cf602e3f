#include "results/report/report.hpp"

#include "results/analysis/run_summary.hpp"

namespace rankbench {

Report::Report(const Run& subject, std::string path)
    : run(subject),
      file(std::move(path)),
      ranks(run.ranks),
      cases(group_by_case(run.results)),
      summaries(summarize_cases(cases, ranks)),
      decode(answer_decode(run.results, ran_on_gpus(run))) {}

std::string Report::marked(const std::string& marks) const {
  if (run.info.drill.empty()) return marks;
  return marks.empty() ? "drill" : marks + ", drill";
}

}  // namespace rankbench
