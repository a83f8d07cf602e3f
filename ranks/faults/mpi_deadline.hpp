#pragma once

#include <cstdlib>

#include "ranks/faults/ticker.hpp"

namespace rankbench {

/// Stands in for the watchdog while MPI starts or ends, when ranks cannot talk: unless it is destroyed in time, it
/// calls `expired` and ends this process with the code that that returns.
class MpiDeadline {
 public:
  MpiDeadline(double timeout, std::function<int()> expired)
      : ticker_([timeout, expired = std::move(expired)](double now, double /*gap*/) {
          if (now <= timeout) return;
          const int exit_code = expired();
          std::this_thread::sleep_for(std::chrono::seconds(2));  // lets the others speak before a launcher kills them
          std::_Exit(exit_code);
        }) {}

 private:
  Ticker ticker_;
};

}  // namespace rankbench
