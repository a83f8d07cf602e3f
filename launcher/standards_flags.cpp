#include "launcher/standards_flags.hpp"

#include "acceptance/catalogue.hpp"
#include "core/text.hpp"
#include "results/run_folder.hpp"

namespace rankbench {

using namespace acceptance;

std::vector<FlagSpec> standards_flags() {
  return {{"criteria", "FILE|shipped", "a TOML file that changes the warning and failure levels, or adds floors"},
          {"baseline", "RUN", "an earlier run to hold the results to"}};
}

Standards read_standards(const Flags& flags, const std::vector<std::string>& known_cases,
                         const SettingsFile& recorded) {
  SettingsFile file = recorded;
  if (const auto path = flags.text("criteria"))
    file = lower_case(*path) == "shipped" ? SettingsFile{} : SettingsFile::read(*path);
  Standards standards{file.name.empty() ? shipped_criteria() : read_criteria(file, known_cases)};
  if (const auto path = flags.text("baseline"))
    standards.baseline = Baseline(*path, load_run(*path), standards.criteria);
  return standards;
}

std::vector<std::string> cases_in(std::span<const Run> runs) {
  std::set<std::string_view> names;
  for (const Run& run : runs) {
    for (const Record& record : run.results) names.insert(record.name);
    for (size_t i = 0; run.plan && i < run.plan->cases.size(); ++i) names.insert(run.plan->cases[i].name);
  }
  return {names.begin(), names.end()};
}

SettingsFile recorded_criteria(std::span<const Run> runs) {
  SettingsFile file;
  for (const Run& run : runs) {
    if (run.plan && !run.plan->criteria_file.empty()) file = {run.plan->criteria_file, run.plan->criteria_text};
  }
  return file;
}

std::vector<std::string> known_cases(std::span<const Run> runs) {
  std::vector<std::string> names = case_names({});
  std::ranges::move(cases_in(runs), std::back_inserter(names));
  return names;
}

Standards recorded_standards(std::span<const Run> runs) {
  const SettingsFile file = recorded_criteria(runs);
  return {file.name.empty() ? shipped_criteria() : read_criteria(file, known_cases(runs))};
}

}  // namespace rankbench
