#include <fmt/format.h>

#include <algorithm>

#include "core/errors.hpp"
#include "core/units.hpp"
#include "decode/engine/footprint.hpp"
#include "decode/model/source.hpp"
#include "launcher/command.hpp"
#include "launcher/run_options.hpp"

namespace rankbench {
namespace {

constexpr int kMostListedDegree = 8;
constexpr const char* kUsualGpuMemory = "80GB";
constexpr double kMostGpuBytes = 1e15;

std::vector<Arm> usual_arms(const Model& model) {
  std::vector<Arm> arms;
  for (const int degree : valid_degrees(model)) {
    if (degree > kMostListedDegree) break;
    for (const Format precision : {kBf16, kFp8, kMxfp4}) arms.push_back({degree, precision});
  }
  return arms;
}

int64_t gpu_bytes(const Flags& flags) {
  const std::string text = flags.text("gpu-memory").value_or(kUsualGpuMemory);
  const double bytes = parse_quantity(text, Dimension::kSize).value_or(0);
  if (bytes < 1 || bytes > kMostGpuBytes) {
    throw UsageError(fmt::format("--gpu-memory takes {}, up to {}, not '{}'", describe(Dimension::kSize),
                                 format_quantity(kMostGpuBytes, "B"), text));
  }
  return static_cast<int64_t>(bytes);
}

int describe_model(const Flags& flags) {
  if (flags.operands().empty())
    throw UsageError("name a model: a preset, a config.json or its folder; `rankbench list` shows the presets");
  const Model model = find_model(flags.operands().front());
  const DecodeOptions options = read_decode_options(flags, {.arms = usual_arms(model)});
  const ModelQuestion question{
      model,         options.arms,    std::ranges::max(options.batches), std::ranges::max(options.contexts),
      options.steps, gpu_bytes(flags)};
  print_result(flags.has("json") ? describe_as_json(question) : describe_as_text(question));
  return 0;
}

}  // namespace

Command model_command() {
  std::vector<FlagSpec> flags = arm_flags("all, up to TP8");
  flags.push_back(
      {"gpu-memory", "SIZE", fmt::format("what the largest batch must fit in (default {})", kUsualGpuMemory)});
  flags.push_back({"json", "", "print JSON"});
  return {"model",
          {"NAME|config.json|DIR"},
          "Describes a model and the memory of each arm, without running it",
          flags,
          on_first_rank<describe_model>};
}

}  // namespace rankbench
