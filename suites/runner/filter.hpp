#pragma once

#include <memory>
#include <string>

namespace rankbench {

/// The regular expression of --filter, in any letter case. It never backtracks, and its steps are limited.
class Filter {
 public:
  /// Both throw UsageError.
  explicit Filter(std::string pattern);
  [[nodiscard]] bool finds(const std::string& name) const;

 private:
  [[noreturn]] void refuse(const char* fault, int error) const;

  std::string pattern_;
  std::shared_ptr<void> code_;
};

}  // namespace rankbench
