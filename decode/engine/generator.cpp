#include "decode/engine/generator.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/json.hpp"
#include "core/text.hpp"
#include "core/text_file.hpp"
#include "core/units.hpp"
#include "decode/blocks/step_check.hpp"

namespace rankbench {

DecodeSpec generation_spec(const Model& model, const Arm& arm, int shard, int prompt_tokens, int most_tokens) {
  return {model, arm, shard_of(model, arm, shard), 1, prompt_tokens, prompt_tokens + most_tokens};
}

Generator::Generator(Device& device, DecodeSpec spec, std::shared_ptr<const ShardWeights> weights,
                     const std::vector<int32_t>& prompt)
    : decoder_(device, std::move(spec), std::move(weights)),
      prefill_(decoder_, prompt),
      rendezvous_(device, std::vector{0.0F}) {}

Check Generator::check(const Group& shards, const Communicators& communicators) const {
  const Check prompt = check_step(decoder_.state(), shards, prefill_.trace(communicators.prompt));
  const Check step = check_step(decoder_.state(), shards, decoder_.trace_step(communicators.step));
  return prompt.passed() ? step : prompt;
}

Generation Generator::run(const Communicators& communicators, const std::vector<int32_t>& stop_tokens) const {
  Device& device = decoder_.state().device;
  const Launch read_prompt = prefill_.run(communicators.prompt);
  const Launch step = decoder_.record_step(communicators.step);
  // A GPU loads kernels when it first meets them.
  if (device.info().is_gpu()) in_sequence({read_prompt, step})();

  Generation generation;
  const auto take_token = [&](const Launch& launch) {
    launch();
    generation.tokens.push_back(decoder_.next_tokens().download().front());
    generation.stopped = std::ranges::find(stop_tokens, generation.tokens.back()) != stop_tokens.end();
  };
  // So that no shard's time includes waiting for another to get ready.
  const Launch meet = communicators.prompt.all_reduce(rendezvous_.data(), rendezvous_.data(), 1, kF32);
  meet();
  device.synchronize();

  const Clock::time_point start = Clock::now();
  take_token(read_prompt);
  const Clock::time_point first = Clock::now();
  const int most_tokens = decoder_.spec().capacity - decoder_.spec().context;
  while (!generation.stopped && std::ssize(generation.tokens) < most_tokens) take_token(step);
  generation.later_seconds = seconds_since(first);
  generation.first_token_seconds = std::chrono::duration<double>(first - start).count();

  const std::vector<float> logits = decoder_.logits().download();
  generation.finite = std::all_of(logits.begin(), logits.end(), [](float logit) { return std::isfinite(logit); });
  return generation;
}

namespace {

constexpr size_t kLongestLine = 4 * kMiB;
constexpr size_t kLargestConfig = 4 * kMiB;
constexpr int kMostPrompts = 1'000'000;
constexpr const char* kPromptShape = R"(a line is {"tokens": [1, 2, 3]}, or the list alone)";

/// The value under one of these names, in any letter case.
const json::Value* find_any(const json::Value& object, std::initializer_list<std::string_view> names) {
  const json::Value* found = nullptr;
  for (const auto& [key, value] : json::members_of(object)) {
    if (json::type_of(*value) == json::Type::kNull ||
        std::find(names.begin(), names.end(), lower_case(key)) == names.end())
      continue;
    if (found != nullptr && json::pack(*found) != json::pack(*value))
      throw UsageError(fmt::format("'{}' gives a second, different '{}'", key, *names.begin()));
    found = value;
  }
  return found;
}

int32_t token_of(const json::Value& value, int vocabulary) {
  const int64_t token = json::integer_in(value).value_or(-1);
  if (token >= 0 && token < vocabulary) return static_cast<int32_t>(token);
  throw UsageError(fmt::format("{:.40} is not a token id of this model, a whole number from 0 to {}", json::dump(value),
                               vocabulary - 1));
}

Prompt parse_prompt(std::string_view line, int number, int vocabulary) {
  if (number > kMostPrompts) throw UsageError(fmt::format("the limit is {} prompts", kMostPrompts));
  if (line == "[") throw UsageError("this is one JSON array, not JSON Lines; `jq -c '.[]'` converts it");
  if (line.size() > kLongestLine) throw UsageError(fmt::format("it is over the limit of {} MiB", kLongestLine / kMiB));
  const json::Document document =
      json::within("each line must be one whole JSON value", [&] { return json::parse(line); });
  const bool is_object = json::type_of(*document) == json::Type::kObject;
  const json::Value* list =
      is_object ? find_any(*document, {"tokens", "input_ids", "prompt_token_ids"}) : document.get();
  const bool is_list = list != nullptr && json::type_of(*list) == json::Type::kArray;
  const auto tokens = is_list ? json::items_of(*list) : std::vector<const json::Value*>{};
  if (!is_list || (!tokens.empty() && json::type_of(*tokens.front()) >= json::Type::kArray)) {
    throw UsageError(
        fmt::format("it has no list of token ids; {}. tools/eval_answers.py tokenises text", kPromptShape));
  }
  if (tokens.empty() || tokens.size() > kMostPromptTokens)
    throw UsageError(fmt::format("a prompt has 1 to {} tokens, not {}", kMostPromptTokens, tokens.size()));
  Prompt prompt{.number = number};
  for (const json::Value* token : tokens) prompt.tokens.push_back(token_of(*token, vocabulary));
  if (const json::Value* id = is_object ? find_any(*document, {"id"}) : nullptr) prompt.id = json::dump(*id);
  return prompt;
}

std::vector<int32_t> one_or_several(const json::Value& value) {
  if (json::type_of(value) == json::Type::kArray) return json::read<std::vector<int32_t>>(value);
  return {json::read<int32_t>(value)};
}

}  // namespace

std::vector<Prompt> parse_prompts(std::string_view text, int vocabulary) {
  std::vector<Prompt> prompts;
  for (int line_number = 1; !text.empty(); ++line_number) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(1, text.size()));
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    prompts.push_back(json::within(fmt::format("line {}", line_number), [&] {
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
    json::within(fmt::format("cannot use {}", file.string()), [&] {
      const json::Document config = json::parse(read_text_file(file, kLargestConfig));
      json::optional(*config, "eos_token_id", tokens, one_or_several);
      const json::Value* text_model = json::find(*config, "text_config");
      if (tokens.empty() && text_model != nullptr) json::optional(*text_model, "eos_token_id", tokens, one_or_several);
    });
  }
  return tokens;
}

std::string reply_line(const Prompt& prompt, const Reply& reply) {
  json::Object line{{"prompt", prompt.number}};
  if (!prompt.id.empty()) line.emplace_back("id", *json::parse(prompt.id));
  line.emplace_back("model", reply.model);
  line.emplace_back("arm", reply.arm);
  line.emplace_back("device", reply.device);
  line.emplace_back("ranks", reply.ranks);
  line.emplace_back("prompt_tokens", prompt.tokens.size());
  line.emplace_back("status", name_of(reply.status));
  if (reply.status != Status::kOk) {
    line.emplace_back("reason", reply.reason);
  } else {
    const Generation& generation = reply.generation;
    const auto later_tokens = static_cast<double>(generation.tokens.size() - 1);
    line.emplace_back("basis", name_of(reply.timed ? Basis::kMeasured : Basis::kShared));
    if (reply.timed) line.emplace_back("first_token_seconds", generation.first_token_seconds);
    if (reply.timed && later_tokens > 0)
      line.emplace_back("seconds_per_token", generation.later_seconds / later_tokens);
    line.emplace_back("finish", generation.stopped ? "stop" : "length");
    line.emplace_back("tokens", generation.tokens);
  }
  return json::dump(line) + "\n";
}

}  // namespace rankbench
