// Commands for a user to paste.
#pragma once

#include "results/schema/run.hpp"

namespace rankbench {

struct JobShape {
  bool under_slurm = false;
  std::vector<std::pair<std::string, int>> tasks;  // of each host, which has the name that the launcher knows
  int gpus_per_node = 0;
  bool needs_these_hosts = false;  // otherwise any like them will do
};

/// An srun or mpirun command, up to the program's name.
std::string launcher_command(const JobShape& job);

/// A shell command that makes the run again, in a new folder. Empty if the run does not say how it was made.
std::string repeat_command(const Run& run);

/// A command's words for a shell, less these flags and their values.
std::vector<std::string> words_without(const std::vector<std::string>& command, const std::vector<std::string>& flags);

}  // namespace rankbench
