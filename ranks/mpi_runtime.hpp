// Starting and ending MPI, and what the launcher's environment says before that.
#pragma once

#include <string>

#include "results/rank_info.hpp"

namespace rankbench {

class MpiRuntime {
 public:
  MpiRuntime();
  ~MpiRuntime();
  MpiRuntime(const MpiRuntime&) = delete;
  MpiRuntime& operator=(const MpiRuntime&) = delete;

  /// Ends every rank of the job. Any thread may call it.
  [[noreturn]] static void abort(int exit_code);

  static std::string library_version();
};

enum class Launcher { kNone, kMpirun, kSrun };

Launcher detect_launcher();

/// This process's rank according to the launcher, without MPI; 0 if there is none.
int launcher_rank();

std::string host_name();

/// The variables that bear on results, from an allow-list: reports get mailed.
Labels recorded_environment();

}  // namespace rankbench
