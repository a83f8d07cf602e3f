// What the launcher's environment says of a job, without MPI.
#pragma once

#include <optional>
#include <string>

#include "results/schema/rank_info.hpp"

namespace rankbench {

enum class Launcher { kNone, kMpirun, kSrun };

Launcher detect_launcher();

/// This process's rank according to the launcher; 0 if there is none.
int launcher_rank();

/// A shell from `srun --pty` or salloc is a step too. Hides that, so that what is started in it runs as it would bare.
void ignore_interactive_step();

/// Whether srun started this process without PMIx.
bool is_srun_without_pmix();

/// For an MPI world of one rank. Throws UsageError if the launcher started more, and returns a notice, or nothing, for
/// an allocation that has more.
std::string check_world_of_one();

/// Until the Slurm job's time limit. Empty outside a job, without a limit, or where Slurm does not say.
std::optional<double> seconds_left_in_job();

/// Seconds from squeue's "[[DAYS-]HOURS:]MINUTES:SECONDS"; empty for "UNLIMITED" and the like.
std::optional<double> parse_slurm_time(std::string text);

std::string host_name();

/// The variables that bear on results, from an allow-list: reports get mailed.
Labels recorded_environment();

}  // namespace rankbench
