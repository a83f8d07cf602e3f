#include "core/errors.hpp"
#include "launcher/command.hpp"

namespace rankbench {

Command collective_command() {
  return {"collective", {}, "Not built yet", {}, [](const Command&, const std::vector<std::string>&) -> int {
            throw UsageError("collective is not built yet");
          }};
}

}  // namespace rankbench
