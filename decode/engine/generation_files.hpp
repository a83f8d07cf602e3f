// What `rankbench generate` reads and writes. docs/generate.md has the formats.
#pragma once

#include <filesystem>

#include "decode/engine/generator.hpp"
#include "results/schema/record.hpp"

namespace rankbench {

constexpr int kMostPromptTokens = 131'072;

struct Prompt {
  int number = 0;  // from 1
  std::string id;  // as JSON; empty if it has none
  std::vector<int32_t> tokens;
};

/// JSON Lines. Throws UsageError, naming the line.
std::vector<Prompt> parse_prompts(std::string_view text, int vocabulary);

/// The `eos_token_id` of the folder's generation_config.json, or else of its config.json. Throws UsageError.
std::vector<int32_t> read_stop_tokens(const std::filesystem::path& folder);

/// What became of one prompt in one arm.
struct Reply {
  std::string model;
  std::string arm;
  std::string device;
  std::vector<int> ranks;
  bool timed = true;
  Status status = Status::kOk;
  std::string reason;     // unless it is ok
  Generation generation;  // if it is
};

/// With its line end.
std::string reply_line(const Prompt& prompt, const Reply& reply);

}  // namespace rankbench
