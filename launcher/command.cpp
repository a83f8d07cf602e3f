#include "launcher/command.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <system_error>

#include "core/text.hpp"

namespace rankbench {
namespace {

std::FILE* results = stdout;
std::atomic<bool> outlives_reader = false;

}  // namespace

void reserve_standard_output() {
  std::FILE* copy = fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3), "w");
  if (copy != nullptr && dup2(STDERR_FILENO, STDOUT_FILENO) >= 0) results = copy;
}

void tell(const std::string& message) { std::fputs(("rankbench: " + printable(message) + "\n").c_str(), stderr); }

void outlive_reader() {
  std::signal(SIGPIPE, SIG_IGN);
  outlives_reader = true;
}

void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), results) != text.size() || std::fflush(results) != 0) {
    if (errno == EPIPE && outlives_reader) return;
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
  }
}

void print_result(const TextWriter& write) {
  write_in_pieces(write, [](std::string_view piece) { print_result(piece); });
}

}  // namespace rankbench
