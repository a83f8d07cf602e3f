#include "ranks/mpi_runtime.hpp"

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/text.hpp"

namespace rankbench {
namespace {

bool is_set(const char* name) { return std::getenv(name) != nullptr; }

bool is_recorded(std::string_view name) {
  constexpr std::array kNames{"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_MODULE_LOADING", "CUDA_FORCE_PTX_JIT",
                              "OPENBLAS_CORETYPE",    "OMPI_MCA_pml",      "OMPI_MCA_btl",        "SLURM_JOB_ID"};
  return name.starts_with("NCCL_") || std::find(kNames.begin(), kNames.end(), name) != kNames.end();
}

}  // namespace

MpiRuntime::MpiRuntime() {
  // Alone, Open MPI would otherwise start a daemon that we have no use for.
  if (detect_launcher() == Launcher::kNone) setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);  // the watchdog aborts from its own thread
}

MpiRuntime::~MpiRuntime() { MPI_Finalize(); }

void MpiRuntime::abort(int exit_code) {
  MPI_Abort(MPI_COMM_WORLD, exit_code);
  std::_Exit(exit_code);
}

std::string MpiRuntime::library_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  return split(split(text.data(), '\n').front(), ',').front();
}

Launcher detect_launcher() {
  // mpirun first: inside sbatch its ranks inherit Slurm's variables too.
  if (is_set("OMPI_COMM_WORLD_RANK")) return Launcher::kMpirun;
  return is_set("SLURM_STEP_ID") || is_set("PMIX_RANK") ? Launcher::kSrun : Launcher::kNone;
}

int launcher_rank() {
  if (detect_launcher() == Launcher::kNone) return 0;
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "SLURM_PROCID"}) {
    if (const char* value = std::getenv(name)) return static_cast<int>(parse_integer(value).value_or(0));
  }
  return 0;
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
  return variables;
}

}  // namespace rankbench
