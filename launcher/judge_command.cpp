#include <algorithm>

#include "acceptance/judge.hpp"
#include "core/errors.hpp"
#include "launcher/command.hpp"
#include "launcher/standards_flags.hpp"
#include "ranks/mpi_runtime.hpp"
#include "results/merge.hpp"
#include "results/run_folder.hpp"
#include "results/schema.hpp"
#include "results/text_verdict.hpp"

namespace rankbench {
namespace {

int judge(const Command& command, const std::vector<std::string>& arguments) {
  if (launcher_rank() != 0) return 0;
  const Flags flags = command.parse(arguments);
  if (flags.operands().empty()) throw UsageError("name a run to judge: its folder, or its run.json");
  std::vector<Run> runs;
  std::vector<RankInfo> ranks;
  for (const std::string& path : flags.operands()) {
    std::ranges::copy(runs.emplace_back(load_run(path)).ranks, std::back_inserter(ranks));
  }
  sort_by_start(runs);
  const acceptance::Standards standards = read_standards(flags, known_cases(runs), recorded_criteria(runs));
  standards.baseline.require_overlap(ranks, cases_in(runs));

  const Verdict verdict = acceptance::judge(std::move(runs), standards);
  print_result(flags.has("json") ? to_json(verdict) + "\n" : render_verdict(verdict));
  return exit_code_of(verdict.status);
}

}  // namespace

Command judge_command() {
  std::vector<FlagSpec> flags = standards_flags();
  flags.push_back({"json", "", "print the verdict object"});
  return {"judge",
          {"RUN..."},
          "The acceptance verdict from saved or imported runs; later ones replace earlier",
          flags,
          judge};
}

}  // namespace rankbench
