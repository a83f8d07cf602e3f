#include "launcher/measure.hpp"
#include "launcher/run_options.hpp"

namespace rankbench {

Command decode_command() {
  return {"decode",
          {},
          "The decode comparison alone",
          measuring_flags(),
          [](const Command& command, const std::vector<std::string>& arguments) {
            return run_job(command, arguments, [](const Job& job) { return measure(job, "decode"); });
          }};
}

}  // namespace rankbench
