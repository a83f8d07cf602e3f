#include "acceptance/catalogue.hpp"

#include <algorithm>
#include <set>

#include "suites/runner/plan.hpp"

namespace rankbench::acceptance {

std::vector<std::string> case_names(RunOptions options, bool on_gpus) {
  constexpr int kRanks = 8;  // enough for every case to exist
  options.suites = {"all"};
  std::vector<std::string> names;
  for (const PlannedSuite& planned : make_plan(options, {on_gpus, kRanks})) {
    for (const Case& item : planned.cases) {
      if (std::ranges::count(names, item.name) == 0) names.push_back(item.name);
    }
  }
  return names;
}

std::vector<std::string> case_names(const RunOptions& options) {
  std::vector<std::string> names = case_names(options, true);
  for (const std::string& name : case_names(options, false)) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

bool is_specialised(const std::string& name) {
  static const std::set<std::string> kNames = [] {
    std::set<std::string> names;
    const RunOptions options{
        .suites = {"bandwidth", "gemm", "grouped_gemm", "cast", "norm", "layouts", "attention", "quant", "stack"}};
    for (const bool on_gpus : {true, false}) {
      for (const PlannedSuite& planned : make_plan(options, {on_gpus})) {
        for (const Case& item : planned.cases) {
          if (!item.in_main_job) names.insert(item.name);
        }
      }
    }
    return names;
  }();
  return kNames.contains(name) || name.ends_with("/w8a8") || name.ends_with("/nccl");
}

}  // namespace rankbench::acceptance
