#include "core/errors.hpp"
#include "launcher/command.hpp"

namespace rankbench {

Command judge_command() {
  return {"judge", {}, "Not built yet", {}, [](const Command&, const std::vector<std::string>&) -> int {
            throw UsageError("judge is not built yet");
          }};
}

}  // namespace rankbench
