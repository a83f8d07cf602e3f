#include "launcher/standards_flags.hpp"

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

}  // namespace rankbench
