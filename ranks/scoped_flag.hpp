#pragma once

#include <atomic>
#include <cstdint>

namespace rankbench {

/// Lets other threads see whether one is inside a scope, and whether it is still the same visit. Scopes do not nest.
class ScopedFlag {
 public:
  class Scope {
   public:
    explicit Scope(ScopedFlag& flag) : flag_(flag) { ++flag_.changes_; }
    ~Scope() { ++flag_.changes_; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    ScopedFlag& flag_;
  };

  [[nodiscard]] uint64_t changes() const { return changes_; }
  [[nodiscard]] bool is_set() const { return is_set_at(changes_); }
  static bool is_set_at(uint64_t changes) { return changes % 2 == 1; }

 private:
  std::atomic<uint64_t> changes_ = 0;
};

}  // namespace rankbench
