#include "suites/plan.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <regex>

#include "core/errors.hpp"
#include "core/text.hpp"

namespace rankbench {
namespace {

constexpr std::array kSuites{bandwidth_suite, matvec_suite, moe_suite, gemm_suite, collective_suite, decode_suite};
constexpr size_t kLongestFilter = 1000;

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

void refuse_unknown(const std::vector<std::string>& wanted) {
  std::vector<std::string> names;
  names.reserve(kSuites.size());
  for (const auto make : kSuites) names.push_back(make()->name());
  for (const std::string& name : wanted) {
    if (name == "all" || contains(names, name)) continue;
    throw UsageError(fmt::format("unknown suite '{}'; the suites are {}, or all", name, join(names, ", ")));
  }
}

std::regex compile(const std::string& filter) {
  if (filter.size() > kLongestFilter) throw UsageError(fmt::format("--filter is over {} characters", kLongestFilter));
  try {
    return std::regex(filter, std::regex::icase);
  } catch (const std::regex_error& error) {
    throw UsageError(fmt::format("--filter '{}' is not a regular expression: {}", filter, error.what()));
  }
}

}  // namespace

Plan make_plan(const RunOptions& options, const Machine& machine) {
  refuse_unknown(options.suites);
  const std::regex filter = compile(options.filter);
  const bool wants_all = options.suites.empty() || contains(options.suites, "all");
  Plan plan;
  for (const auto make : kSuites) {
    std::unique_ptr<Suite> suite = make();
    if (!wants_all && !contains(options.suites, suite->name())) continue;
    std::vector<Case> cases = suite->cases(options, machine);
    std::erase_if(cases, [&](const Case& item) { return !std::regex_search(item.name, filter); });
    if (!cases.empty()) plan.push_back({std::move(suite), std::move(cases)});
  }
  if (plan.empty()) {
    throw UsageError(fmt::format("--filter '{}' matches no case{} on {}; `rankbench list` shows the cases",
                                 options.filter, wants_all ? "" : " of " + join(options.suites, ", "),
                                 machine.on_gpus ? "a GPU" : "a CPU"));
  }
  return plan;
}

int count_cases(const Plan& plan) {
  size_t count = 0;
  for (const PlannedSuite& planned : plan) count += planned.cases.size();
  return static_cast<int>(count);
}

}  // namespace rankbench
