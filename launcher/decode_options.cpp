#include "launcher/decode_options.hpp"

#include <fmt/format.h>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "decode/model/source.hpp"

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

}  // namespace

std::vector<FlagSpec> arm_flags(const std::string& usual_arms) {
  return {{"arms", "LIST", fmt::format("the ways to serve it, each tpN:bf16|fp8|mxfp4 (default {})", usual_arms)},
          {"fp8-head", "", "an FP8 head in fp8 and mxfp4 arms; for one arm, write tp1:fp8+fp8-head"},
          {"fp8-activations", "", "W8A8 decode in fp8 arms; for one arm, write tp1:fp8+w8a8"},
          {"batch", "N,...", fmt::format("sequences decoded together, 1 to {} (default 1)", kMostStreamedTokens)},
          {"context", "N,...", fmt::format("positions in each prompt (default {})", kDefaultContext)},
          {"steps", "N", fmt::format("decode steps, each one sample (default {})", kDefaultSteps)}};
}

std::vector<FlagSpec> decode_flags() {
  std::vector<FlagSpec> flags = arm_flags(fmt::format("{}; on CPUs {}", kDefaultGpuArms, kDefaultCpuArms));
  flags.insert(flags.begin(),
               {"model", "NAME|config.json|DIR", "the model (default gpt-oss-20b on GPUs, tiny-moe on CPUs)"});
  flags.insert(flags.end(),
               {{"link", "LINK",
                 "for an arm with more GPUs than the job: a name, a pair such as 7us,350GB/s, a saved run, none or "
                 "auto (default)"},
                {"breakdown", "", "split each step into attention, projections, MLP or experts, head and all-reduce"}});
  return flags;
}

DecodeOptions read_decode_options(const Flags& flags, DecodeOptions options, const ReadOnce& read_once) {
  if (flags.has("arms")) options.arms = parse_arms(short_list(flags, "arms", 4 * kLongestList));
  options.fp8_head = flags.has("fp8-head");
  options.fp8_activations = flags.has("fp8-activations");
  if (!options.arms.empty()) options.arms = with_options(options.arms, options.fp8_head, options.fp8_activations);
  if (flags.has("batch")) options.batches = read_numbers(flags, "batch", 1, kMostStreamedTokens);
  if (flags.has("context")) options.contexts = read_numbers(flags, "context", 0, kMostContext);
  options.steps = flags.integer("steps", 1, kMostSteps).value_or(options.steps);
  options.breakdown = flags.has("breakdown");
  const std::string link = flags.text("link").value_or("auto");
  options.link_by_gpu = lower_case(link) == "auto";
  if (!options.link_by_gpu && lower_case(link) != "none") {
    options.link = deserialize_link(read_once([&] { return serialize(find_link(link)); }));
  }
  // Last, since opening weights may fail on one rank alone, which then could not take part in `read_once`.
  if (const auto model = flags.text("model")) options.model = open_model(read_once([&] { return read_model(*model); }));
  return options;
}

}  // namespace rankbench
