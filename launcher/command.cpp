#include "launcher/command.hpp"

#include <cstdio>
#include <system_error>

#include "core/text.hpp"

namespace rankbench {

void tell(const std::string& message) { std::fputs(("rankbench: " + printable(message) + "\n").c_str(), stderr); }

void print_result(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
  }
}

}  // namespace rankbench
