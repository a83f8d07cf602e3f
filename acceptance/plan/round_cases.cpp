#include "acceptance/plan/round_cases.hpp"

#include <algorithm>

#include "acceptance/case_names.hpp"
#include "suites/fabric/collective.hpp"

namespace rankbench::acceptance {
namespace {

/// The plan's name stays, where the size is rounded down by a few bytes to share it out.
std::vector<Case> collective_cases(const std::string& name, const Groups& groups, const Machine& machine) {
  Case item = collective_case(parse_collective_name(name).value(), machine, groups);
  item.name = name;
  return {item};
}

/// A case that comes with groups keeps those of them that the round has.
std::vector<Case> listed_cases(const std::vector<Case>& listed, const std::string& name, const Groups& groups) {
  const std::set<Ranks> wanted(groups.begin(), groups.end());
  std::vector<Case> cases;
  for (const Case& known : listed) {
    if (known.name != name || (!cases.empty() && known.provider != cases.front().provider)) continue;
    Case item = known;
    std::erase_if(item.groups, [&](const Ranks& group) { return !wanted.contains(joined({group})); });
    if (known.groups.empty()) item.groups = groups;
    if (!item.groups.empty()) cases.push_back(std::move(item));
  }
  return cases;
}

}  // namespace

RoundCases::RoundCases(StagedPlan plan, const Bench& bench) : plan_(std::move(plan)), machine_(bench.machine) {
  RunOptions options = bench.options;
  options.suites = {"all"};
  suites_ = make_plan(options, machine_);
  const std::vector<RequiredCase>& required = plan_.requirements.cases;
  for (PlannedSuite& planned : suites_) {
    std::erase_if(planned.cases,
                  [&](const Case& item) { return std::ranges::count(required, item.name, &RequiredCase::name) == 0; });
  }
  std::erase_if(suites_, [](const PlannedSuite& planned) {
    return planned.cases.empty() && !is_collective(planned.suite->name());
  });
  vet_plan(suites_, bench);
}

RoundCases::Selection RoundCases::cases_of(const Round& round) const {
  const RequiredCase& required = plan_.requirements.cases.at(round.item);
  const std::string& name = required.name;
  const auto planned =
      std::ranges::find_if(suites_, [&](const PlannedSuite& entry) { return entry.suite->name() == suite_of(name); });
  if (planned == suites_.end()) throw std::logic_error("no suite has the case " + name);
  Selection selection{*planned->suite, is_collective(name) ? collective_cases(name, round.groups, machine_)
                                                           : listed_cases(planned->cases, name, round.groups)};
  for (Case& item : selection.cases) {
    item.attempt = round.attempt;
    if (round.alone) item.params.values[kAlone] = true;
    if (is_soak(name)) item.params.values["seconds"] = required.seconds;
  }
  return selection;
}

}  // namespace rankbench::acceptance
