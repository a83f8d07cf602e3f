#include "ranks/launch_environment.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>
#include <memory>

#include "core/errors.hpp"
#include "core/secrets.hpp"
#include "core/text.hpp"

namespace rankbench {
namespace {

bool is_set(const char* name) { return std::getenv(name) != nullptr; }

/// The first of these variables that is set.
int64_t number_in(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name)) return parse_integer(value).value_or(0);
  }
  return 0;
}

bool is_recorded(std::string_view name) {
  constexpr std::array kNames{"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER",           "CUDA_MODULE_LOADING",
                              "CUDA_FORCE_PTX_JIT",   "OPENBLAS_CORETYPE",           "OMPI_MCA_pml",
                              "OMPI_MCA_btl",         "OMPI_MCA_btl_tcp_if_include", "SLURM_JOB_ID"};
  return name.starts_with("NCCL_") || std::find(kNames.begin(), kNames.end(), name) != kNames.end();
}

}  // namespace

Launcher detect_launcher() {
  // mpirun first: inside sbatch its ranks inherit Slurm's variables too.
  if (is_set("OMPI_COMM_WORLD_RANK")) return Launcher::kMpirun;
  if (is_set("SLURM_STEP_ID") || is_set("SLURM_STEP_NUM_TASKS") || is_set("PMIX_RANK")) return Launcher::kSrun;
  return is_set("PMI_RANK") ? Launcher::kMpirun : Launcher::kNone;
}

int launcher_rank() {
  if (detect_launcher() == Launcher::kNone) return 0;
  return static_cast<int>(number_in({"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}));
}

void ignore_interactive_step() {
  constexpr int64_t kFirstSpecialStep = 0xFFFFFFF0;
  const bool interactive = is_set("SLURM_PTY_PORT") || number_in({"SLURM_STEP_ID"}) >= kFirstSpecialStep;
  if (!interactive || !is_srun_without_pmix() || number_in({"SLURM_STEP_NUM_TASKS"}) > 1) return;
  for (const char* name : {"SLURM_STEP_ID", "SLURM_STEPID", "SLURM_STEP_NUM_TASKS", "PMI_RANK"}) unsetenv(name);
}

bool is_srun_without_pmix() {
  return is_set("SLURM_STEP_ID") && !is_set("OMPI_COMM_WORLD_RANK") && !is_set("PMIX_RANK");
}

std::string check_world_of_one() {
  const int64_t started = number_in({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"});
  if (started > 1) {
    throw UsageError(fmt::format(
        "the launcher started {0} processes, but MPI made {0} separate worlds of one rank, which would each measure "
        "alone. Use `srun --mpi=pmix`, or the mpirun of the MPI that rankbench was built with",
        started));
  }
  const int64_t allotted = number_in({"SLURM_NTASKS"});
  if (detect_launcher() != Launcher::kNone || allotted <= 1) return "";
  return fmt::format("this is one rank, in a Slurm job of {} tasks; to use them all, put `srun --mpi=pmix` before it",
                     allotted);
}

std::optional<double> seconds_left_in_job() {
  if (const int64_t end = number_in({"SLURM_JOB_END_TIME"}); end > 0)
    return static_cast<double>(end - std::time(nullptr));
  // Slurm sets that variable only from version 23.02.
  const int64_t job = number_in({"SLURM_JOB_ID"});
  if (job <= 0) return std::nullopt;
  const std::string command = fmt::format("timeout 10 squeue --noheader --format=%L --jobs={} 2>/dev/null", job);
  // NOLINTNEXTLINE(bugprone-command-processor): its only variable part is a number.
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> answer(popen(command.c_str(), "r"), pclose);
  std::array<char, 64> line{};
  if (!answer || std::fgets(line.data(), line.size(), answer.get()) == nullptr) return std::nullopt;
  return parse_slurm_time(line.data());
}

std::optional<double> parse_slurm_time(std::string text) {
  constexpr std::array kSeconds{1, 60, 3600, 86400};
  std::ranges::replace(text, '-', ':');
  const std::vector<std::string> fields = split(text, ':');
  if (fields.size() < 2 || fields.size() > kSeconds.size()) return std::nullopt;
  double seconds = 0;
  for (size_t i = 0; i < fields.size(); ++i) {
    const std::optional<double> count = parse_finite(fields[fields.size() - 1 - i]);
    if (!count) return std::nullopt;
    seconds += *count * kSeconds[i];
  }
  return seconds;
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

Labels recorded_environment() {
  Labels variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view setting = *entry;
    const size_t equals = setting.find('=');
    if (equals == std::string_view::npos || !is_recorded(setting.substr(0, equals))) continue;
    variables.emplace(setting.substr(0, equals), setting.substr(equals + 1));
  }
  return without_secrets(std::move(variables));
}

}  // namespace rankbench
