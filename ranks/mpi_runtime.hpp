// Starting and ending MPI.
#pragma once

#include <string>

#include "ranks/launch_environment.hpp"

namespace rankbench {

class MpiRuntime {
 public:
  /// On CPUs, MPI also carries the data whose speed is measured.
  enum class Carries { kControl, kData };

  /// Throws UsageError for a launch that MPI would abort, or would split into separate worlds.
  explicit MpiRuntime(Carries carries = Carries::kData);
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
