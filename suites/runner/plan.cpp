#include "suites/runner/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fmt/format.h>
#include <pcre2.h>

#include <array>

#include "core/errors.hpp"

namespace rankbench {
namespace {

constexpr size_t kLongestFilter = 1000;
constexpr size_t kWorkspace = 6000;    // six for each state that may be live at once
constexpr uint32_t kMostSteps = 2000;  // each lookahead that is tried is one

PCRE2_SPTR bytes_of(const std::string& text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

bool contains(const std::vector<std::string>& names, const std::string& name) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

void refuse_unknown(const std::vector<std::string>& wanted) {
  const std::vector<std::string> names = each_of(suite_specs(), &SuiteSpec::name);
  for (const std::string& name : wanted) {
    if (name == "all" || contains(names, name)) continue;
    throw UsageError(fmt::format("unknown suite '{}'; the suites are {}, or all", name, join(names, ", ")));
  }
}

/// `--filter gemm` is not a wish for a soak.
bool is_open_to(const std::string& filter, const SuiteSpec& suite) {
  return suite.use == SuiteSpec::Use::kMainJob || filter.empty() ||
         lower_case(filter).find(suite.name) != std::string::npos;
}

}  // namespace

Filter::Filter(std::string pattern) : pattern_(std::move(pattern)) {
  if (pattern_.size() > kLongestFilter) throw UsageError(fmt::format("--filter is over {} characters", kLongestFilter));
  int error = 0;
  size_t offset = 0;
  pcre2_code* code = pcre2_compile(bytes_of(pattern_), pattern_.size(), PCRE2_CASELESS, &error, &offset, nullptr);
  if (code == nullptr) refuse("is not a regular expression", error);
  code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
}

bool Filter::finds(const std::string& name) const {
  const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::shared_ptr<pcre2_match_context> limits(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_match_limit(limits.get(), kMostSteps);
  std::array<int, kWorkspace> workspace{};
  const int result = pcre2_dfa_match(static_cast<const pcre2_code*>(code_.get()), bytes_of(name), name.size(), 0,
                                     PCRE2_DFA_SHORTEST, match.get(), limits.get(), workspace.data(), workspace.size());
  if (result < PCRE2_ERROR_NOMATCH) refuse("is too complex, or has a back reference", result);
  return result >= 0;
}

void Filter::refuse(const char* fault, int error) const {
  std::array<PCRE2_UCHAR, 256> cause{};
  pcre2_get_error_message(error, cause.data(), cause.size());
  throw UsageError(fmt::format("--filter '{}' {}: {}", pattern_, fault, reinterpret_cast<const char*>(cause.data())));
}

Plan make_plan(const RunOptions& options, const Machine& machine) {
  refuse_unknown(options.suites);
  const Filter filter(options.filter);
  const bool wants_all = options.suites.empty() || contains(options.suites, "all");
  const bool is_main_job = options.suites.empty() && options.filter.empty();
  Plan plan;
  for (const SuiteSpec& spec : suite_specs()) {
    if (!contains(options.suites, spec.name) && !(wants_all && is_open_to(options.filter, spec))) continue;
    std::unique_ptr<Suite> suite = make_suite(spec.name);
    std::vector<Case> cases = suite->cases(options, machine);
    std::erase_if(cases,
                  [&](const Case& item) { return (is_main_job && !item.in_main_job) || !filter.finds(item.name); });
    std::set<std::pair<std::string, std::string>> seen;  // a user's lists may name a case twice
    std::erase_if(cases, [&](const Case& item) { return !seen.emplace(item.name, item.provider).second; });
    if (!cases.empty()) plan.push_back({std::move(suite), std::move(cases)});
  }
  if (plan.empty() && contains(options.suites, "serve"))
    throw UsageError("the serve suite is run by `rankbench serve`");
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
