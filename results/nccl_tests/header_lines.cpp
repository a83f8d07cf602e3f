#include "results/nccl_tests/header_lines.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace rankbench::nccl_tests {
namespace {

/// Empty if there is no `key`.
Words words_after(Words words, std::string_view key) {
  while (!words.empty() && !starts_with_phrase(words, key)) words = words.subspan(1);
  return words.empty() ? words : words.subspan(1);
}

int small(std::optional<int64_t> number) {
  return static_cast<int>(std::clamp<int64_t>(number.value_or(0), 0, INT32_MAX));
}

}  // namespace

std::optional<int64_t> number_after(Words words, std::string_view key) {
  const Words rest = words_after(words, key);
  return rest.empty() ? std::nullopt : parse_integer(rest.front());
}

Labels read_versions(Words words) {
  constexpr std::string_view kLibrary = "nccl-library=";
  Labels versions;
  if (const Words rest = words_after(words, "version"); !rest.empty()) versions["nccl-tests"] = as_text(rest.first(1));
  for (const std::string& word : words) {
    if (!lower_case(word).starts_with(kLibrary)) continue;
    const int code = small(parse_integer(word.substr(kLibrary.size())));
    if (code > 0) versions["nccl"] = nccl_version_of(code);
  }
  return versions;
}

Settings read_settings(Words words) {
  Settings settings{.min_bytes = number_after(words, "minbytes").value_or(0),
                    .max_bytes = number_after(words, "maxbytes").value_or(0),
                    // The first "iters:" is that of the warm-up.
                    .iterations = small(number_after(words_after(words, "iters:"), "iters:")),
                    .validation = number_after(words, "validation:") != 0};
  if (const Words step = words_after(words, "step:"); !step.empty()) {
    const std::vector<std::string> amount_and_kind = split(lower_case(step.front()), '(');
    int64_t& amount = amount_and_kind.back() == "factor)" ? settings.step_factor : settings.step_bytes;
    amount = parse_integer(amount_and_kind.front()).value_or(0);
  }
  return settings;
}

std::optional<RankLine> read_rank_line(Words words) {
  const Words place = words_after(words, "on");  // HOST device INDEX [BUS] MODEL
  if (place.size() < 3 || lower_case(place[1]) != "device" || !parse_integer(place[2])) return std::nullopt;
  RankLine rank{small(number_after(words, "group")), as_text(place.first(1)), small(parse_integer(place[2]))};
  Words model = place.subspan(3);
  if (!model.empty() && model.front().starts_with('[') && model.front().ends_with(']')) {
    rank.bus_id = model.front().substr(1, std::min(model.front().size() - 2, kLongestQuote));
    model = model.subspan(1);
  }
  rank.model = as_text(model);
  return rank;
}

}  // namespace rankbench::nccl_tests
