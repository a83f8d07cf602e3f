#include "suites/runner/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "suites/runner/filter.hpp"

namespace rankbench {
namespace {

constexpr std::array kSuites{bandwidth_suite,    matvec_suite, moe_suite,     gemm_suite,      collective_suite,
                             p2p_suite,          decode_suite, prefill_suite, attention_suite, quant_suite,
                             grouped_gemm_suite, cast_suite,   norm_suite,    layouts_suite,   stack_suite,
                             memory_suite,       digest_suite, soak_suite};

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

/// `--filter gemm` is not a wish for a soak.
bool is_open_to(const std::string& filter, const Suite& suite) {
  return !suite.must_be_named() || filter.empty() || lower_case(filter).find(suite.name()) != std::string::npos;
}

}  // namespace

Plan make_plan(const RunOptions& options, const Machine& machine) {
  refuse_unknown(options.suites);
  const Filter filter(options.filter);
  const bool wants_all = options.suites.empty() || contains(options.suites, "all");
  const bool is_main_job = options.suites.empty() && options.filter.empty();
  Plan plan;
  for (const auto make : kSuites) {
    std::unique_ptr<Suite> suite = make();
    if (!contains(options.suites, suite->name()) && !(wants_all && is_open_to(options.filter, *suite))) continue;
    std::vector<Case> cases = suite->cases(options, machine);
    std::erase_if(cases,
                  [&](const Case& item) { return (is_main_job && !item.in_main_job) || !filter.finds(item.name); });
    std::set<std::pair<std::string, std::string>> seen;  // a user's lists may name a case twice
    std::erase_if(cases, [&](const Case& item) { return !seen.emplace(item.name, item.provider).second; });
    if (!cases.empty()) plan.push_back({std::move(suite), std::move(cases)});
  }
  if (plan.empty() && options.filter.empty()) throw UsageError("--context 0 leaves nothing to prefill");
  if (plan.empty()) {
    throw UsageError(fmt::format("--filter '{}' matches no case{} on {}; `rankbench list` shows the cases",
                                 options.filter, wants_all ? "" : " of " + join(options.suites, ", "),
                                 machine.on_gpus ? "a GPU" : "a CPU"));
  }
  return plan;
}

void vet_plan(Plan& plan, const Bench& bench) {
  for (auto& [suite, cases] : plan) {
    suite->vet(cases, bench);
    for (const Case& item : cases) {
      if (item.least_bytes <= bench.free_bytes) continue;
      throw UsageError(fmt::format("{} needs {} a rank, and {} is free", item.name, format_bytes(item.least_bytes),
                                   format_bytes(bench.free_bytes)));
    }
  }
}

int count_cases(const Plan& plan) {
  size_t count = 0;
  for (const PlannedSuite& planned : plan) count += planned.cases.size();
  return static_cast<int>(count);
}

}  // namespace rankbench
