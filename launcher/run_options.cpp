#include "launcher/run_options.hpp"

#include <fmt/format.h>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "decode/model/source.hpp"
#include "kernels/linear/linear.hpp"
#include "ranks/launch_environment.hpp"
#include "suites/runner/list_flag.hpp"

namespace rankbench {
namespace {

constexpr int kMostContext = 131'072;
constexpr int kMostSteps = 32'768;
constexpr size_t kLongestList = 16;

std::string short_list(const Flags& flags, const std::string& flag, size_t most) {
  std::string text = flags.text(flag).value_or("");
  if (split(text, ',').size() > most) throw UsageError(fmt::format("--{} takes at most {} entries", flag, most));
  return text;
}

constexpr int kMostSamples = 100'000;
constexpr double kMostSlowdown = 1000;

Drill read_drill(const std::string& text, int world_size) {
  const std::map<std::string, Drill::Kind> kinds{{"corrupt", Drill::Kind::kCorrupt},
                                                 {"slow", Drill::Kind::kSlow},
                                                 {"hang", Drill::Kind::kHang},
                                                 {"crash", Drill::Kind::kCrash},
                                                 {"stall", Drill::Kind::kStall}};
  const std::vector<std::string> halves = split(lower_case(text), '@');
  const std::vector<std::string> target = split(halves.back(), ':');
  const std::optional<int64_t> rank = parse_integer(target.front());
  if (halves.size() != 2 || !kinds.contains(halves.front()) || !rank ||
      target.size() > (halves.front() == "slow" ? 2 : 1)) {
    throw UsageError(fmt::format(
        "--inject takes corrupt@RANK, hang@RANK, crash@RANK, stall@RANK or slow@RANK:FACTOR, not '{}'", text));
  }
  if (*rank < 0 || *rank >= world_size) {
    throw UsageError(fmt::format("--inject names rank {}, but the job has {}", *rank, counted(world_size, "rank")));
  }
  Drill drill{.kind = kinds.at(halves.front()), .rank = static_cast<int>(*rank), .text = text};
  if (target.size() == 2) drill.slowdown = parse_finite(target.back()).value_or(0);
  if (drill.slowdown <= 1 || drill.slowdown > kMostSlowdown) {
    throw UsageError(
        fmt::format("--inject slow takes a factor above 1 and up to {}, not '{}'", kMostSlowdown, target.back()));
  }
  return drill;
}

}  // namespace

std::vector<int> read_numbers(const Flags& flags, const std::string& flag, int least, int most) {
  std::vector<int> numbers;
  for (const std::string& piece : split(short_list(flags, flag, kLongestList), ',')) {
    const int64_t number = parse_integer(piece).value_or(-1);
    if (number < least || number > most) {
      throw UsageError(fmt::format("--{} takes a whole number from {} to {}, or a list of them, not '{}'", flag, least,
                                   most, piece));
    }
    numbers.push_back(static_cast<int>(number));
  }
  return numbers;
}

std::vector<FlagSpec> arm_flags(const std::string& usual_arms) {
  return {{"arms", "LIST", fmt::format("the ways to serve it, each tpN:bf16|fp8|mxfp4 (default {})", usual_arms)},
          {"fp8-head", "", "an FP8 head in fp8 and mxfp4 arms; for one arm, write tp1:fp8+fp8-head"},
          {"fp8-activations", "", "W8A8 decode in fp8 arms; for one arm, write tp1:fp8+w8a8"},
          {"batch", "N,...", fmt::format("sequences decoded together, 1 to {} (default 1)", kMostBatch)},
          {"context", "N,...", fmt::format("positions in each prompt (default {})", kDefaultContext)},
          {"steps", "N", fmt::format("decode steps, each one sample (default {})", kDefaultSteps)}};
}

FlagSpec baseline_model_flag() {
  return {"baseline-model", "DIR", "the BF16 checkpoint that a quantised --model was made from"};
}

std::vector<FlagSpec> decode_flags() {
  std::vector<FlagSpec> flags = arm_flags(fmt::format("{}; on CPUs {}", kDefaultGpuArms, kDefaultCpuArms));
  flags.insert(flags.begin(),
               {"model", "NAME|config.json|DIR", "the model (default gpt-oss-20b on GPUs, tiny-moe on CPUs)"});
  flags.insert(flags.end(),
               {{"link", "LINK",
                 "for an arm with more GPUs than the job: a name, a pair such as 7us,350GB/s, a saved run, none or "
                 "auto (default)"},
                {"breakdown", "", "split each step into attention, projections, MLP or experts, head and all-reduce"},
                baseline_model_flag()});
  return flags;
}

DecodeOptions read_decode_options(const Flags& flags, DecodeOptions options, const ReadOnce& read_once) {
  if (flags.has("arms")) options.arms = parse_arms(short_list(flags, "arms", 4 * kLongestList));
  options.fp8_head = flags.has("fp8-head");
  options.fp8_activations = flags.has("fp8-activations");
  if (!options.arms.empty()) options.arms = with_options(options.arms, options.fp8_head, options.fp8_activations);
  if (flags.has("batch")) options.batches = read_numbers(flags, "batch", 1, kMostBatch);
  if (flags.has("context")) options.contexts = read_numbers(flags, "context", 0, kMostContext);
  options.steps = flags.integer("steps", 1, kMostSteps).value_or(options.steps);
  options.breakdown = flags.has("breakdown");
  const std::string link = flags.text("link").value_or("auto");
  options.link_by_gpu = lower_case(link) == "auto";
  if (!options.link_by_gpu && lower_case(link) != "none") {
    options.link = deserialize_link(read_once([&] { return serialize(find_link(link)); }));
  }
  const auto original = flags.text("baseline-model");
  const std::string original_source = original ? read_once([&] { return read_model(*original); }) : "";
  // Last, since opening weights may fail on one rank alone, which then could not take part in `read_once`.
  if (const auto model = flags.text("model")) options.model = open_model(read_once([&] { return read_model(*model); }));
  if (original) {
    options.baseline_model = open_model(original_source);
    require_same_design(options.model.value_or(Model{}), *options.baseline_model);
  }
  return options;
}

std::vector<FlagSpec> selection_flags() {
  std::vector<FlagSpec> flags{
      {"suite", "A,B|all",
       "bandwidth, matvec, moe, gemm, collective, decode (default: a part of each), or another of `list`"},
      {"filter", "REGEX", "only the cases whose names contain a match"},
      {"all-shapes", "", "every model shape of the suites that have them, not a representative few"}};
  for (const auto& [name, flag] : ListFlag::all()) flags.push_back({name, flag->value_name, flag->help});
  return flags;
}

std::vector<FlagSpec> measuring_flags() {
  std::vector<FlagSpec> flags = decode_flags();
  flags.insert(flags.end(),
               {{"out", "DIR", "the run's folder (default a new rankbench-DATE-TIME)"},
                {"json", "", "print run.json, and nothing else, on standard output"},
                {"trials", "N", fmt::format("samples of each case but decode (default {})", kDefaultTrials)},
                {"warmup", "N", "samples to discard first (default: until the rate settles)"},
                {"seed", "N", "decides all weights and inputs (default 1)"},
                {"inject", "KIND@RANK", "a drill: corrupt@1, hang@1, crash@1, stall@1 or slow@1:10"}});
  for (const FlagSpec& flag : job_flags()) flags.push_back(flag);
  return flags;
}

RunOptions read_run_options(const Flags& flags, int world_size, const ReadOnce& read_once) {
  RunOptions options;
  if (const auto suites = flags.text("suite")) options.suites = split(lower_case(*suites), ',');
  options.filter = flags.text("filter").value_or("");
  options.trials = flags.integer("trials", 1, kMostSamples).value_or(options.trials);
  options.warmup = flags.integer("warmup", 0, kMostSamples);
  if (const auto text = flags.text("seed")) {
    const int64_t seed = parse_integer(*text).value_or(-1);
    if (seed < 0) throw UsageError(fmt::format("--seed takes a whole number from 0 to 2^63 - 1, not '{}'", *text));
    options.seed = seed;
  }
  if (const auto drill = flags.text("inject")) options.drill = read_drill(*drill, world_size);
  for (const auto& [name, flag] : ListFlag::all()) {
    if (const auto value = flags.text(name)) options.lists[name] = flag->entries_of(*value);
  }
  options.all_shapes = flags.has("all-shapes");
  options.decode = read_decode_options(flags, {}, read_once);
  return options;
}

RunOptions read_run_options(const Job& job) {
  RunOptions options;
  job.watchdog.enter("reading input files");
  job.world.agree([&] {
    try {
      options = read_run_options(job.flags, job.world.size(),
                                 [&](const auto& read) { return job.world.from_first_rank(read); });
    } catch (const UsageError& error) {
      // Rank 0's own error comes first, so this one is seen only if it lacks it.
      if (job.world.rank() == 0) throw;
      throw UsageError(fmt::format("rank {} on {}: {}", job.world.rank(), host_name(), error.what()));
    }
  });
  return options;
}

}  // namespace rankbench
