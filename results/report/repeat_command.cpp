#include <fmt/format.h>

#include <algorithm>

#include "core/text.hpp"
#include "results/report/report.hpp"
#include "results/analysis/run_summary.hpp"

namespace rankbench {
namespace {

/// NAME=VALUE for each of NCCL's settings that all ranks had alike.
std::vector<std::string> nccl_settings(const Run& run) {
  std::vector<std::string> settings;
  for (const auto& [name, values] : facts_of(run.ranks)) {
    const auto& [value, ranks] = *values.begin();
    const bool is_setting = name.starts_with("NCCL_") && name != "NCCL_VERSION";  // NVIDIA's images set that one
    if (is_setting && ranks.size() == run.ranks.size())
      settings.push_back(shell_word(fmt::format("{}={}", name, value)));
  }
  return settings;
}

std::string launcher_of(const Run& run) {
  std::vector<std::string> hosts;
  std::map<std::string, size_t> tasks;
  size_t most_tasks = 0;
  for (const RankInfo& rank : run.ranks) {
    if (!tasks.contains(rank.host)) hosts.push_back(rank.host);
    most_tasks = std::max(most_tasks, ++tasks[rank.host]);
  }
  if (run.ranks.front().environment.contains("SLURM_JOB_ID")) {
    const bool is_even = most_tasks * hosts.size() == run.ranks.size();
    return fmt::format(
        "srun --mpi=pmix -N {} {}{} --cpu-bind=none", hosts.size(),
        is_even ? fmt::format("--ntasks-per-node={}", most_tasks) : fmt::format("-n {}", run.ranks.size()),
        ran_on_gpus(run) ? fmt::format(" --gpus-per-node={}", most_tasks) : "");
  }
  if (hosts.size() == 1) return fmt::format("mpirun -np {} --oversubscribe --bind-to none", run.ranks.size());
  for (std::string& host : hosts) host += fmt::format(":{}", tasks[host]);
  return fmt::format("mpirun -np {} --bind-to none --host {}", run.ranks.size(), shell_word(join(hosts, ",")));
}

}  // namespace

std::vector<std::string> words_without(const std::vector<std::string>& command, const std::vector<std::string>& flags) {
  std::vector<std::string> words;
  for (size_t i = 0; i < command.size(); ++i) {
    if (std::ranges::count(flags, command[i]) > 0) {
      ++i;
    } else if (std::ranges::count(flags, command[i].substr(0, command[i].find('='))) == 0) {
      words.push_back(shell_word(command[i]));
    }
  }
  return words;
}

std::string repeat_command(const Run& run) {
  const std::vector<std::string>& command = run.info.command;
  if (command.size() < 2 || run.ranks.empty()) return "";
  std::vector<std::string> words = words_without(command, {"--out"});  // The run's own folder would be refused.
  if (command[1] == "import" || command[1] == "report") return join(words, " ");
  if (const std::vector<std::string> settings = nccl_settings(run); !settings.empty()) {
    words.insert(words.begin(), "env " + join(settings, " "));
  }
  if (run.ranks.size() > 1) words.insert(words.begin(), launcher_of(run));
  return join(words, " ");
}

}  // namespace rankbench
