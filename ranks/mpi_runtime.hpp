// Starting and ending MPI.
#pragma once

#include <string>

#include "ranks/launch_environment.hpp"

namespace rankbench {

class MpiRuntime {
 public:
  /// Throws UsageError for a launch that MPI would abort, or would split into separate worlds.
  MpiRuntime();
  ~MpiRuntime();
  MpiRuntime(const MpiRuntime&) = delete;
  MpiRuntime& operator=(const MpiRuntime&) = delete;

  /// What is odd about the launch, or nothing.
  [[nodiscard]] const std::string& notice() const { return notice_; }

  /// Ends every rank of the job. Any thread may call it.
  [[noreturn]] static void abort(int exit_code);

  static std::string library_version();

 private:
  std::string notice_;
};

}  // namespace rankbench
