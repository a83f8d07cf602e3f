#include "launcher/measurement.hpp"
#include "launcher/run_options.hpp"

namespace rankbench {
namespace {

int decode(const Job& job) {
  std::vector<std::string> suites{"decode"};
  if (!job.flags.has("no-prefill")) suites.emplace_back("prefill");
  return measure(job, suites);
}

}  // namespace

Command decode_command() {
  std::vector<FlagSpec> flags = measuring_flags();
  flags.push_back({"no-prefill", "", "leave out the time to first token"});
  return {"decode",
          {},
          "Compares ways to serve a model: time per token, and to the first",
          flags,
          [](const Command& command, const std::vector<std::string>& arguments) {
            return run_job(command, arguments, decode);
          }};
}

}  // namespace rankbench
