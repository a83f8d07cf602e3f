#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace rankbench {

/// Calls `tick` from a thread of its own, many times a second, until it is destroyed. `gap` is the seconds since the
/// last call, and `now` those since the start, less any long gap: a job that was suspended has missed no deadline.
class Ticker {
 public:
  explicit Ticker(std::function<void(double now, double gap)> tick);
  ~Ticker();
  Ticker(const Ticker&) = delete;
  Ticker& operator=(const Ticker&) = delete;

 private:
  std::mutex mutex_;
  std::condition_variable stopping_;
  bool stopped_ = false;
  std::thread thread_;
};

}  // namespace rankbench
