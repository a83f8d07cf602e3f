#include <algorithm>

#include "acceptance/catalogue.hpp"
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

std::vector<std::string> cases_in(const std::vector<Run>& runs) {
  std::set<std::string_view> names;
  for (const Run& run : runs) {
    for (const Record& record : run.results) names.insert(record.name);
    for (size_t i = 0; run.plan && i < run.plan->cases.size(); ++i) names.insert(run.plan->cases[i].name);
  }
  return {names.begin(), names.end()};
}

/// Those of the last run that had its own.
acceptance::SettingsFile recorded_criteria(const std::vector<Run>& runs) {
  acceptance::SettingsFile file;
  for (const Run& run : runs) {
    if (run.plan && !run.plan->criteria_file.empty()) file = {run.plan->criteria_file, run.plan->criteria_text};
  }
  return file;
}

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
  const std::vector<std::string> cases = cases_in(runs);
  std::vector<std::string> known_cases = acceptance::case_names({});
  known_cases.insert(known_cases.end(), cases.begin(), cases.end());
  const acceptance::Standards standards = read_standards(flags, known_cases, recorded_criteria(runs));
  standards.baseline.require_overlap(ranks, cases);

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
