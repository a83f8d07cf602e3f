// `serve`: which arm serves some traffic within its latency limits, and at what load.
#include "suites/model/serve.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/json.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "launcher/commands/serve/lengths_file.hpp"
#include "launcher/measurement.hpp"
#include "launcher/run_options.hpp"

namespace rankbench {
namespace {

constexpr size_t kLargestLengthsFile = 256 * kMiB;
constexpr int kLeastChunk = 16;
constexpr int kMostChunk = 16384;
constexpr int kMostFollowedRequests = 100'000;
constexpr double kLongestTime = 86400;

std::optional<double> read_time(const Flags& flags, const std::string& flag) {
  const std::optional<std::string> text = flags.text(flag);
  if (!text) return std::nullopt;
  const double seconds = parse_quantity(*text, Dimension::kTime).value_or(0);
  if (seconds <= 0 || seconds > kLongestTime)
    throw UsageError(
        fmt::format("--{} takes {}, above 0 and up to 24 h, not '{}'", flag, describe(Dimension::kTime), *text));
  return seconds;
}

/// On rank 0.
std::vector<Lengths> read_lengths(const std::string& path) {
  return json::within("cannot use " + path, [&] {
    if (std::error_code unreadable; std::filesystem::is_directory(path, unreadable)) throw UsageError("it is a folder");
    LengthsFile file = parse_lengths(read_text_file(path, kLargestLengthsFile));
    if (file.empty_rows > 0)
      tell(fmt::format("leaving out {} of {} with no input or no output", counted(file.empty_rows, "request"), path));
    sort_by_prefill(file.rows);
    return std::move(file.rows);
  });
}

Lengths mean_of(const std::vector<Lengths>& rows) {
  const auto mean = [&](int Lengths::*side) {
    double sum = 0;
    for (const Lengths& row : rows) sum += row.*side;
    return static_cast<int>(std::round(sum / static_cast<double>(rows.size())));
  };
  return {mean(&Lengths::input), mean(&Lengths::output)};
}

ServeOptions read_serve_options(const Job& job) {
  const Flags& flags = job.flags;
  ServeOptions options;
  options.limits = {read_time(flags, "tpot").value_or(0), read_time(flags, "ttft").value_or(0)};
  options.mean = {flags.integer("input", 1, kMostRequestTokens).value_or(options.mean.input),
                  flags.integer("output", 2, kMostRequestTokens).value_or(options.mean.output)};
  options.chunk = flags.integer("chunk", kLeastChunk, kMostChunk).value_or(options.chunk);
  options.requests = flags.integer("requests", 1, kMostFollowedRequests).value_or(options.requests);
  options.seconds = read_time(flags, "duration");
  if (flags.has("concurrency")) {
    const std::vector<int> listed = read_numbers(flags, "concurrency", 1, kMostBatch);
    const std::set distinct(listed.begin(), listed.end());
    options.concurrencies.assign(distinct.begin(), distinct.end());
    if (options.concurrencies.back() >= options.chunk)
      throw UsageError(fmt::format("a --chunk of {} leaves no room for prompts beside {} in flight", options.chunk,
                                   options.concurrencies.back()));
  }
  if (const auto path = flags.text("lengths")) {
    if (flags.has("input") || flags.has("output"))
      throw UsageError("--lengths takes the place of --input and --output");
    options.listed = from_bytes<Lengths>(job.world.from_first_rank([&] { return to_bytes(read_lengths(*path)); }));
    options.mean = mean_of(options.listed);
  }
  return options;
}

void tell_progress(const Record& record, bool is_pilot) {
  const std::optional<ServingPoint> point = ServingPoint::of(record);
  if (!point) return;
  tell(fmt::format("{}{}: {:.0f} tokens a second a device, {} a token, {} to the first", is_pilot ? "pilot of " : "",
                   record.name, point->rate, format_seconds(point->metric(metric::kTpotP99Seconds)),
                   format_seconds(point->metric(metric::kTtftP99Seconds))));
}

int serve(const Job& job) {
  RunOptions options = read_run_options(job);
  job.world.agree([&] { options.serve = read_serve_options(job); });
  Measurement measurement(job, std::move(options));
  const std::unique_ptr<Suite> suite = make_suite("serve");
  std::optional<ServePlan> plan;
  job.world.agree([&] { plan.emplace(*suite, measurement.bench()); });
  measurement.start(plan->least_cases());
  for (ServePlan::Round round = plan->next(); !round.cases.empty(); round = plan->next()) {
    const std::vector<Record> records = measurement.run_side_by_side(*suite, round.cases, !round.is_of_pilots);
    for (const Record& record : records) {
      if (job.world.rank() == 0) tell_progress(record, round.is_of_pilots);
    }
    plan->note(round, records);
  }
  return measurement.finish();
}

}  // namespace

Command serve_command() {
  const ServeOptions usual;
  std::vector<FlagSpec> flags{
      {"arms", "LIST",
       fmt::format("the ways to serve it (default {}; on CPUs {})", kDefaultServedGpuArms, kDefaultCpuArms)},
      {"input", "N", fmt::format("a prompt's tokens, give or take 20% (default {})", usual.mean.input)},
      {"output", "N", fmt::format("an answer's tokens, likewise (default {})", usual.mean.output)},
      {"lengths", "FILE", "in their place, CSV or JSON Lines with input_tokens and output_tokens"},
      {"tpot", "TIME", "the most that the p99 of requests' time per output token may be, as in 20ms"},
      {"ttft", "TIME", "the same for the time to the first token"},
      {"concurrency", "N,...", "requests in flight (default: the most within the limits, or else powers of two)"},
      {"chunk", "N", fmt::format("the most tokens in a pass (default {})", usual.chunk)},
      {"requests", "N", fmt::format("that a measurement follows to their ends (default {})", usual.requests)},
      {"duration", "TIME", "within which they must arrive, or it follows fewer (default 30s; on CPUs 5s)"}};
  const std::set<std::string> left_out{"arms",     "baseline-model", "batch", "breakdown", "context", "fp8-activations",
                                       "fp8-head", "steps",          "trials"};
  for (const FlagSpec& flag : measuring_flags()) {
    if (!left_out.contains(flag.name)) flags.insert(flag.name == "model" ? flags.begin() : flags.end(), flag);
  }
  return {"serve",
          {},
          "Finds which arm serves your traffic within your latency limits, and at what load",
          flags,
          as_job<serve>};
}

}  // namespace rankbench
