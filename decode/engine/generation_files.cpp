#include "decode/engine/generation_files.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "core/text_file.hpp"
#include "core/units.hpp"
#include "results/json_fields.hpp"

namespace rankbench {
namespace {

using json_fields::Json;

constexpr size_t kLongestLine = 4 * kMiB;
constexpr size_t kLargestConfig = 4 * kMiB;
constexpr int kMostPrompts = 1'000'000;
constexpr const char* kPromptShape = R"(a line is {"tokens": [1, 2, 3]}, or the list alone)";

/// The value under one of these names, in any letter case.
const Json* find_any(const Json& object, std::initializer_list<std::string_view> names) {
  const Json* found = nullptr;
  for (const auto& [key, value] : object.items()) {
    if (value.is_null() || std::find(names.begin(), names.end(), lower_case(key)) == names.end()) continue;
    if (found != nullptr && *found != value)
      throw UsageError(fmt::format("'{}' gives a second, different '{}'", key, *names.begin()));
    found = &value;
  }
  return found;
}

int32_t token_of(const Json& json, int vocabulary) {
  const double value = json.is_number() ? json.get<double>() : -1;
  if (value >= 0 && value < vocabulary && value == std::floor(value)) return static_cast<int32_t>(value);
  throw UsageError(fmt::format("{:.40} is not a token id of this model, a whole number from 0 to {}",
                               json.dump(-1, ' ', true), vocabulary - 1));
}

Prompt parse_prompt(std::string_view line, int number, int vocabulary) {
  if (number > kMostPrompts) throw UsageError(fmt::format("the limit is {} prompts", kMostPrompts));
  if (line == "[") throw UsageError("this is one JSON array, not JSON Lines; `jq -c '.[]'` converts it");
  if (line.size() > kLongestLine) throw UsageError(fmt::format("it is over the limit of {} MiB", kLongestLine / kMiB));
  const Json json =
      json_fields::within("each line must be one whole JSON value", [&] { return json_fields::parse_shallow(line); });
  const Json* tokens = json.is_object() ? find_any(json, {"tokens", "input_ids", "prompt_token_ids"}) : &json;
  if (tokens == nullptr || !tokens->is_array() || (!tokens->empty() && tokens->front().is_structured())) {
    throw UsageError(
        fmt::format("it has no list of token ids; {}. tools/eval_answers.py tokenises text", kPromptShape));
  }
  if (tokens->empty() || tokens->size() > kMostPromptTokens)
    throw UsageError(fmt::format("a prompt has 1 to {} tokens, not {}", kMostPromptTokens, tokens->size()));
  Prompt prompt{.number = number};
  for (const Json& token : *tokens) prompt.tokens.push_back(token_of(token, vocabulary));
  if (const Json* id = json.is_object() ? find_any(json, {"id"}) : nullptr) prompt.id = id->dump();
  return prompt;
}

std::vector<int32_t> one_or_several(const Json& json) {
  return json_fields::list_of(json_fields::convert<int32_t>)(json.is_array() ? json : Json::array({json}));
}

}  // namespace

std::vector<Prompt> parse_prompts(std::string_view text, int vocabulary) {
  std::vector<Prompt> prompts;
  for (int line_number = 1; !text.empty(); ++line_number) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    prompts.push_back(json_fields::within(fmt::format("line {}", line_number), [&] {
      return parse_prompt(line, static_cast<int>(prompts.size()) + 1, vocabulary);
    }));
  }
  if (prompts.empty()) throw UsageError(fmt::format("it has no prompts; {}", kPromptShape));
  return prompts;
}

std::vector<int32_t> read_stop_tokens(const std::filesystem::path& folder) {
  std::vector<int32_t> tokens;
  for (const std::filesystem::path& file : {folder / "generation_config.json", folder / "config.json"}) {
    std::error_code unreadable;
    if (!tokens.empty() || !std::filesystem::exists(std::filesystem::symlink_status(file, unreadable))) continue;
    json_fields::within(fmt::format("cannot use {}", file.string()), [&] {
      json_fields::optional(json_fields::parse_shallow(read_text_file(file, kLargestConfig)), "eos_token_id", tokens,
                            one_or_several);
    });
  }
  return tokens;
}

std::string reply_line(const Prompt& prompt, const Reply& reply) {
  using Line = nlohmann::ordered_json;
  Line line{{"prompt", prompt.number}};
  if (!prompt.id.empty()) line["id"] = Line::parse(prompt.id);
  line["model"] = reply.model;
  line["arm"] = reply.arm;
  line["device"] = reply.device;
  line["ranks"] = reply.ranks;
  line["prompt_tokens"] = prompt.tokens.size();
  line["status"] = name_of(reply.status);
  if (reply.status != Status::kOk) {
    line["reason"] = reply.reason;
  } else {
    const Generation& generation = reply.generation;
    const auto later_tokens = static_cast<double>(generation.tokens.size() - 1);
    line["basis"] = name_of(reply.timed ? Basis::kMeasured : Basis::kShared);
    if (reply.timed) line["first_token_seconds"] = generation.first_token_seconds;
    if (reply.timed && later_tokens > 0) line["seconds_per_token"] = generation.later_seconds / later_tokens;
    line["finish"] = generation.stopped ? "stop" : "length";
    line["tokens"] = generation.tokens;
  }
  return line.dump(-1, ' ', true, Line::error_handler_t::replace) + "\n";
}

}  // namespace rankbench
