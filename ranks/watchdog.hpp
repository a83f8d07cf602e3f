#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace rankbench {

/// Calls `expired`, once and from its own thread, if a phase outlasts the deadline.
class Watchdog {
 public:
  using Expired = std::function<void(const std::string& phase)>;

  Watchdog(double seconds, std::string first_phase, Expired expired);
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  void enter(std::string phase);

 private:
  using Clock = std::chrono::steady_clock;

  void watch(const Expired& expired);

  Clock::duration allowance_;
  std::mutex mutex_;
  std::condition_variable stopping_;
  bool stopped_ = false;
  std::string phase_;
  Clock::time_point deadline_;
  std::thread thread_;
};

}  // namespace rankbench
