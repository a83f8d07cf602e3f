#include "launcher/measurement.hpp"
#include "launcher/run_options.hpp"
#include "launcher/standards_flags.hpp"

namespace rankbench {

Command run_command() {
  std::vector<FlagSpec> flags = selection_flags();
  for (const FlagSpec& flag : measuring_flags()) flags.push_back(flag);
  flags.push_back(floor_flag());
  return {"run",
          {},
          "The main job: checked kernels on every rank, all-reduce, and TP1 FP8 against TP2 BF16",
          flags,
          [](const Command& command, const std::vector<std::string>& arguments) {
            return run_job(command, arguments, [](const Job& job) { return measure(job); });
          }};
}

}  // namespace rankbench
