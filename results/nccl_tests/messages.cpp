#include "results/nccl_tests/messages.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/secrets.hpp"
#include "core/text.hpp"

namespace rankbench::nccl_tests {
namespace {

/// The first of them that the text has, or "".
std::string_view first_in(std::string_view text, std::initializer_list<std::string_view> phrases) {
  const auto* found = std::ranges::find_if(
      phrases, [&](std::string_view phrase) { return text.find(phrase) != std::string_view::npos; });
  return found != phrases.end() ? *found : "";
}

/// `set -x` shows each command before it runs.
bool is_trace(std::string_view message) { return message.starts_with('+'); }

}  // namespace

bool is_failure(const std::string& message) {
  return !is_trace(message) && !first_in(lower_case(message), {"test nccl failure", "test cuda failure", "test timeout",
                                                               "invalid number of gpus"})
                                    .empty();
}

std::string complaint_in(const std::string& message, int line_number) {
  const std::string lower = lower_case(message);
  if (is_trace(message) || lower.find("nccl info") != std::string::npos) return "";
  std::vector<std::string> words = split(lower, ' ');
  // A setting such as NCCL_ASYNC_ERROR_HANDLING=1 is no complaint.
  std::erase_if(words, [](const std::string& word) { return word.find('=') != std::string::npos; });
  const std::string text = join(words, " ");
  const std::string_view sign =
      first_in(text, {"nccl warn", "segmentation fault", "killed", "signal", "failure", "error"});
  if (sign.empty()) return "";
  const bool is_known =
      !first_in(text, {"nccl warn", "srun: error", "slurmstepd: error", " noticed that process "}).empty();
  return is_known ? hide_secrets(message) : fmt::format("line {} says '{}'", line_number, sign);
}

std::set<Collective> programs_in(Words words) {
  std::set<Collective> programs;
  for (const std::string& word : words) {
    if (word.find("_perf") == std::string::npos) continue;
    if (const std::optional<Collective> collective = find_collective(split(word, '/').back()))
      programs.insert(*collective);
  }
  return programs;
}

}  // namespace rankbench::nccl_tests
