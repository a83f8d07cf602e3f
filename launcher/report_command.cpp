#include <sstream>

#include "core/errors.hpp"
#include "launcher/command.hpp"
#include "ranks/mpi_runtime.hpp"
#include "results/run_folder.hpp"
#include "results/schema.hpp"
#include "results/text_report.hpp"

namespace rankbench {
namespace {

int report(const Command& command, const std::vector<std::string>& arguments) {
  if (launcher_rank() != 0) return 0;
  const Flags flags = command.parse(arguments);
  const bool as_json = flags.choice("format", {"text", "json"}) == "json";
  if (flags.operands().empty()) throw UsageError("name a run to report: its folder, or its run.json");
  const Run run = load_run(flags.operands().front());
  std::ostringstream json;
  if (as_json) write_run(json, run);
  print_result(as_json ? json.str() : render_text(run));
  return 0;
}

}  // namespace

Command report_command() {
  return {"report",
          {"RUN"},
          "Prints a saved run, from its folder, run.json or journal; needs no GPU and no launcher",
          {{"format", "text|json", "(default text)"}},
          report};
}

}  // namespace rankbench
