#include "launcher/run_options.hpp"

#include <fmt/format.h>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "launcher/kernel_options.hpp"
#include "ranks/launch_environment.hpp"

namespace rankbench {
namespace {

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

std::vector<FlagSpec> selection_flags() {
  return {{"suite", "A,B|all",
           "bandwidth, matvec, moe, gemm, collective, decode (default: a part of each), or another of `list`"},
          {"filter", "REGEX", "only the cases whose names contain a match"},
          {"shapes", "ROWSxCOLS,...", "your own shapes for matvec, quant, cast and norm"},
          {"formats", "A,B", "matvec and quant formats (default all that divide the columns)"},
          {"tokens", "N,...", "tokens in a matvec, 1 to 16 (default 1)"},
          {"moe-shapes", "LIST", "your own MoE shapes: EXPERTSxTOPKxHIDDENxFF,..."},
          {"moe-formats", "LIST", "MoE formats, each FORMAT or GATEUP-DOWN"},
          {"recipes", "A,B", "precision recipes of gemm, grouped_gemm, cast, norm and layouts"},
          {"gemm-shapes", "MxNxK,...", "your own gemm and layouts shapes"},
          {"stack-shapes", "LIST", "your own stacks: LAYERSxWIDTHxTOKENS,..."},
          {"providers", "A,B", "CPU libraries for f32 gemm: tiled, openblas, onednn (default all that are linked)"},
          {"all-shapes", "", "every model shape of the suites that have them, not a representative few"}};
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
  options.kernels = read_kernel_options(flags);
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
