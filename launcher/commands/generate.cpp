#include <fmt/format.h>

#include <algorithm>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/text_file.hpp"
#include "core/units.hpp"
#include "decode/model/footprint.hpp"
#include "launcher/commands/generate_replies.hpp"
#include "launcher/measurement.hpp"
#include "launcher/run_options.hpp"
#include "results/store/output_file.hpp"

namespace rankbench {
namespace {

namespace fs = std::filesystem;

constexpr int kDefaultNewTokens = 256;
constexpr int kMostNewTokens = 131'072;
constexpr size_t kLargestPromptsFile = 64 * kMiB;
constexpr const char* kRepliesName = "generations.jsonl";

std::vector<int32_t> parse_stop_tokens(const std::string& text, int vocabulary) {
  std::vector<int32_t> tokens;
  if (lower_case(text) == "none") return tokens;
  for (const std::string& piece : split(text, ',')) {
    const int64_t token = parse_integer(piece).value_or(-1);
    if (token < 0 || token >= vocabulary)
      throw UsageError(fmt::format("--stop-tokens takes ids from 0 to {}, or none, not '{}'", vocabulary - 1, piece));
    tokens.push_back(static_cast<int32_t>(token));
  }
  return tokens;
}

/// Rank 0 reads the files for all.
GenerateRequest read_request(const Job& job, const std::optional<Model>& model) {
  const Flags& flags = job.flags;
  if (!model || !flags.has("prompts"))
    throw UsageError("generate needs --model DIR and --prompts FILE; see `rankbench generate --help`");
  const std::string folder = *flags.text("model");
  if (!model->checkpoint) {
    throw UsageError(
        fmt::format("generate needs real weights, and '{}' gives synthetic ones. Name a folder with config.json and "
                    "safetensors files, as ./NAME if a preset has that name",
                    folder));
  }
  GenerateRequest request{.model = *model,
                          .most_tokens = flags.integer("max-tokens", 1, kMostNewTokens).value_or(kDefaultNewTokens)};
  const std::optional<std::string> stop = flags.text("stop-tokens");
  request.stop_tokens =
      stop ? parse_stop_tokens(*stop, model->vocabulary)
           : from_bytes<int32_t>(job.world.from_first_rank([&] { return to_bytes(read_stop_tokens(folder)); }));

  const std::string file = *flags.text("prompts");
  const auto naming_file = [&](const auto& read) {
    try {
      return read();
    } catch (const UsageError& error) {
      throw UsageError(fmt::format("cannot use {}: {}", file, error.what()));
    }
  };
  const std::string text = job.world.from_first_rank([&] {
    return naming_file([&] {
      if (std::error_code unreadable; fs::is_directory(file, unreadable)) throw UsageError("it is a folder");
      return read_text_file(file, kLargestPromptsFile);
    });
  });
  request.prompts = naming_file([&] { return parse_prompts(text, model->vocabulary); });
  return request;
}

void require_room(const GenerateRequest& request, const Arm& arm, const Bench& bench) {
  const auto length = [](const Prompt& prompt) { return static_cast<int>(prompt.tokens.size()); };
  const int longest = length(*std::ranges::max_element(request.prompts, {}, length));
  const DecodeSpec spec = generation_spec(request.model, arm, 0, longest, request.most_tokens);
  if (arm.degree > bench.world.size()) {
    throw UsageError(fmt::format("{0} needs {1} ranks, and the job has {2}; start it with `mpirun -np {1}`", arm.name(),
                                 arm.degree, bench.world.size()));
  }
  const int64_t needed = bytes_needed(spec, Phase::kPrefill, bench.machine.on_gpus);
  if (needed <= bench.free_bytes) return;
  throw UsageError(
      fmt::format("{} needs {} a rank for a prompt of {} tokens and {} more, and {} is free. Choose a lower "
                  "--max-tokens, or a higher TP degree in --arms",
                  arm.name(), format_bytes(needed), longest, request.most_tokens, format_bytes(bench.free_bytes)));
}

std::unique_ptr<OutputFile> open_replies(const fs::path& folder) {
  try {
    fs::create_directories(folder);
    return std::make_unique<OutputFile>(folder / kRepliesName);
  } catch (const std::system_error& error) {
    throw UsageError(fmt::format("cannot write {}: {}; choose another --out", (folder / kRepliesName).string(),
                                 error.code().message()));
  }
}

int generate(const Job& job) {
  RunOptions options = read_run_options(job);
  const std::vector<Arm> arms = job.flags.has("arms") ? options.decode.arms : std::vector{Arm{}};
  GenerateRequest request;
  job.world.agree([&] { request = read_request(job, options.decode.model); });
  Measurement measurement(job, std::move(options));
  Bench& bench = measurement.bench();
  std::unique_ptr<OutputFile> file;
  job.world.agree([&] {
    for (const Arm& arm : arms) require_room(request, arm, bench);
    if (job.world.rank() != 0) return;
    if (const auto folder = job.flags.text("out")) file = open_replies(*folder);
    if (file) outlive_reader();
    if (request.stop_tokens.empty() && !job.flags.has("stop-tokens"))
      tell("the checkpoint has no eos_token_id, so every answer runs to --max-tokens; see --stop-tokens");
  });

  Outcome worst = Outcome::kPass;
  for (const Arm& arm : arms) {
    const Outcome outcome = generate_replies(request, arm, bench, [&](const std::string& lines) {
      if (file) file->append(lines);
      print_result(lines);
    });
    if (outcome != Outcome::kPass && worst != Outcome::kFail) worst = outcome;
  }
  return exit_code_of(worst);
}

}  // namespace

Command generate_command() {
  std::vector<FlagSpec> flags{
      {"model", "DIR", "a checkpoint: the folder of its config.json and safetensors files"},
      {"prompts", "FILE", R"(JSON Lines of token ids, each {"tokens": [1, 2, 3]} with any "id")"},
      {"arms", "LIST", "the ways to serve it, each tpN:bf16|fp8|mxfp4 (default tp1:bf16)"},
      {"max-tokens", "N", fmt::format("the most new tokens of an answer (default {})", kDefaultNewTokens)},
      {"stop-tokens", "ID,...|none", "tokens that end an answer (default the checkpoint's eos_token_id)"},
      {"out", "DIR", fmt::format("also save the answers, as DIR/{}", kRepliesName)},
      {"json", "", "changes nothing: standard output is always JSON Lines"}};
  for (const FlagSpec& flag : job_flags()) flags.push_back(flag);
  return {"generate",
          {},
          "Answers prompts greedily from a checkpoint, with the times to first token and per token",
          flags,
          [](const Command& command, const std::vector<std::string>& arguments) {
            return run_job(command, arguments, generate);
          }};
}

}  // namespace rankbench
