#include "ranks/watchdog.hpp"

namespace rankbench {

Watchdog::Watchdog(double seconds, std::string first_phase, Expired expired)
    : allowance_(std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds))),
      phase_(std::move(first_phase)),
      deadline_(Clock::now() + allowance_),
      thread_([this, expired = std::move(expired)] { watch(expired); }) {}

Watchdog::~Watchdog() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  stopping_.notify_one();
  thread_.join();
}

void Watchdog::enter(std::string phase) {
  const std::lock_guard lock(mutex_);
  phase_ = std::move(phase);
  deadline_ = Clock::now() + allowance_;
}

void Watchdog::watch(const Expired& expired) {
  std::unique_lock lock(mutex_);
  // A new phase only moves the deadline later, so waking at the old one is early enough.
  while (!stopped_ && Clock::now() < deadline_) stopping_.wait_until(lock, Clock::time_point(deadline_));
  if (!stopped_) expired(phase_);
}

}  // namespace rankbench
