#include "core/errors.hpp"
#include "launcher/command.hpp"

namespace rankbench {

Command accept_command() {
  return {"accept", {}, "Not built yet", {}, [](const Command&, const std::vector<std::string>&) -> int {
            throw UsageError("accept is not built yet");
          }};
}

}  // namespace rankbench
