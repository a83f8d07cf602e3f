#include "suites/runner/filter.hpp"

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

}  // namespace rankbench
