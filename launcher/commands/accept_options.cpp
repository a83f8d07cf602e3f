#include "launcher/commands/accept_options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/errors.hpp"
#include "launcher/run_options.hpp"
#include "launcher/standards_flags.hpp"

namespace rankbench {
namespace {

using namespace acceptance;

constexpr int kMostNodes = 10'000;
constexpr int kMostGpusANode = 256;
constexpr double kLongestSoak = 30 * 24 * 3600;
constexpr const char* kUsualTimeout = "120";  // a dead link costs this much in each of a few rounds

void apply_flags(const Flags& flags, AcceptOptions& options) {
  Requirements& requirements = options.plan.requirements;
  requirements.nodes = flags.integer("expect-nodes", 1, kMostNodes).value_or(0);
  requirements.gpus_per_node = flags.integer("expect-gpus-per-node", 1, kMostGpusANode).value_or(0);
  read_floor(flags, requirements);
  if (!flags.has("trials")) options.run.trials = options.plan.trials;
  const std::optional<std::string> soak = flags.text("soak");
  if (!soak) return;
  const double seconds = parse_quantity(*soak, Dimension::kTime).value_or(0);
  if (seconds < 1 || seconds > kLongestSoak) {
    throw UsageError(fmt::format("--soak takes a time from 1s to 720h with its unit, such as 90min, not '{}'", *soak));
  }
  const auto soaks = [](const RequiredCase& item) { return item.seconds > 0; };
  if (std::ranges::none_of(requirements.cases, soaks))
    throw UsageError(fmt::format("--soak is given, but the plan {} has no soak", requirements.plan));
  for (RequiredCase& item : requirements.cases) item.seconds = soaks(item) ? seconds : 0;
}

/// Criteria may name the cases that `judge` will know when it reads them from the run.
void add_standards(const Flags& flags, AcceptOptions& options) {
  Requirements& requirements = options.plan.requirements;
  std::vector<std::string> known_cases;
  known_cases.reserve(requirements.cases.size());
  for (const RequiredCase& item : requirements.cases) known_cases.push_back(item.name);
  options.standards = read_standards(flags, {}, known_cases);
  requirements.line_rate = options.standards.line_rate;
  requirements.criteria_file = options.standards.criteria.file.name;
  requirements.criteria_text = options.standards.criteria.file.text;
  requirements.baseline = options.standards.baseline.name();
}

}  // namespace

std::vector<FlagSpec> accept_flags() {
  std::vector<FlagSpec> flags{
      {"plan", "quick|standard|burn-in|FILE", "2 minutes (the default), 15, over an hour, or a TOML file"},
      {"dry-run", "", "list the plan's stages with an estimate, and run nothing"},
      {"expect-nodes", "N", "any other number of nodes is a finding"},
      {"expect-gpus-per-node", "G", "so is a node with another number of distinct GPUs"},
      {"soak", "TIME", "in place of the plan's, as in 90s, 30min or 8h"}};
  std::ranges::move(standards_flags(), std::back_inserter(flags));
  flags.push_back(floor_flag());
  // The plan names the arms, and a projection tests no hardware.
  constexpr std::array<std::string_view, 5> kLeftOut{"arms", "fp8-head", "fp8-activations", "link", "breakdown"};
  for (FlagSpec& flag : measuring_flags()) {
    if (flag.name == "device") flag.help = "GPUs unless cpu is given: accept never falls back";
    if (flag.name == "timeout") flag.help = fmt::format("the deadline for each phase (default {})", kUsualTimeout);
    if (flag.name == "trials") flag.help = "samples of each case but decode (default: the plan's)";
    if (std::ranges::count(kLeftOut, flag.name) == 0) flags.push_back(std::move(flag));
  }
  return flags;
}

std::vector<std::string> with_accept_defaults(std::vector<std::string> arguments) {
  for (const auto& [flag, value] :
       {std::pair<std::string, std::string>{"--timeout", kUsualTimeout}, {"--device", "cuda"}}) {
    const auto gives_it = [&name = flag](const std::string& argument) {
      return argument == name || argument.starts_with(name + "=");
    };
    if (std::ranges::none_of(arguments, gives_it)) arguments.insert(arguments.begin(), {flag, value});
  }
  return arguments;
}

AcceptOptions read_accept_options(const Job& job) {
  const Flags& flags = job.flags;
  AcceptOptions options{read_run_options(job)};
  SettingsFile plan{flags.text("plan").value_or("quick")};
  plan.text = job.world.from_first_rank([&] { return find_plan(plan.name).text; });
  job.world.agree([&] {
    options.on_gpus = flags.choice("device", {"auto", "cuda", "cpu"}) != "cpu";
    options.plan = read_plan(plan, options.run, options.on_gpus);
    apply_flags(flags, options);
    if (job.world.rank() == 0) add_standards(flags, options);
  });
  return options;
}

}  // namespace rankbench
