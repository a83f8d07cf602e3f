#include "ranks/faults/stop_signals.hpp"

#include <atomic>
#include <csignal>

namespace rankbench {
namespace {

std::atomic<int> caught = 0;

void note(int signal) {
  int none = 0;
  caught.compare_exchange_strong(none, signal);
}

}  // namespace

void catch_stop_signals() {
  for (const int signal : {SIGTERM, SIGHUP, SIGINT}) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;
    action.sa_handler = note;
    action.sa_flags = static_cast<int>(SA_RESTART | (signal == SIGINT ? SA_RESETHAND : 0));
    sigaction(signal, &action, nullptr);
  }
  std::signal(SIGXFSZ, SIG_IGN);
}

std::string caught_stop_signal() {
  if (caught == 0) return "";
  return caught == SIGTERM ? "SIGTERM" : (caught == SIGHUP ? "SIGHUP" : "SIGINT");
}

}  // namespace rankbench
