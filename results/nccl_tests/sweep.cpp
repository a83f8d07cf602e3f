#include "results/nccl_tests/sweep.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.hpp"

namespace rankbench::nccl_tests {

std::string nccl_version_of(int64_t code) {
  const int64_t major = code < 10000 ? 1000 : 10000;  // the code grew a digit with 2.9
  return fmt::format("{}.{}.{}", code / major, code % major / 100, code % 100);
}

std::optional<std::string> find_op(std::string_view word) {
  const std::string wanted = lower_case(word);
  return wanted == "none" || find_reduction(wanted) ? std::optional(wanted) : std::nullopt;
}

std::string locate(const Sweep& sweep) {
  return sweep.line > 0 ? fmt::format("{}, line {}", sweep.source, sweep.line) : sweep.source;
}

int64_t last_request(const Settings& settings, std::optional<int64_t> reduced_max_bytes) {
  const int64_t most = std::clamp<int64_t>(reduced_max_bytes.value_or(settings.max_bytes), 0, kLargestSize);
  int64_t size = std::clamp<int64_t>(settings.min_bytes, 0, most);
  if (settings.step_factor <= 1) return settings.step_bytes > 0 ? most - (most - size) % settings.step_bytes : most;
  while (size > 0 && size <= most / settings.step_factor) size *= settings.step_factor;
  return size;
}

}  // namespace rankbench::nccl_tests
