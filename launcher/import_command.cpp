#include "core/errors.hpp"
#include "launcher/command.hpp"

namespace rankbench {

Command import_command() {
  return {"import", {}, "Not built yet", {}, [](const Command&, const std::vector<std::string>&) -> int {
            throw UsageError("import is not built yet");
          }};
}

}  // namespace rankbench
