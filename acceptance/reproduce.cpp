#include <fmt/format.h>

#include <algorithm>

#include "acceptance/case_names.hpp"
#include "acceptance/catalogue.hpp"
#include "acceptance/findings.hpp"
#include "core/text.hpp"

namespace rankbench::acceptance {
namespace {

bool is_from_log(const RankInfo& rank) { return !rank.libraries.contains("mpi"); }

/// A log may show only some of a node's GPUs.
int count_gpus_on_node(int rank, const Fleet& fleet) {
  if (!is_from_log(fleet[rank])) return static_cast<int>(fleet.nodes()[fleet.node_of(rank)].size());
  int count = 0;
  for (const Ranks& node : fleet.nodes()) {
    for (const int other : node) count = std::max(count, fleet[other].local_rank + 1);
  }
  return count;
}

std::string launcher_for(const Ranks& ranks, int tasks_a_node, const Fleet& fleet) {
  const RankInfo& first = fleet[ranks.front()];
  std::vector<std::string> hosts = fleet.hosts_of(ranks);
  // A log does not say, and most clusters have Slurm.
  if (is_from_log(first) || first.environment.contains("SLURM_JOB_ID")) {
    return fmt::format(
        "srun --mpi=pmix -w {} -N {} --ntasks-per-node={}{}", shell_word(join(fleet.slurm_names_of(ranks), ",")),
        hosts.size(), tasks_a_node,
        first.device.is_gpu() ? fmt::format(" --gpus-per-node={}", count_gpus_on_node(first.rank, fleet)) : "");
  }
  for (std::string& host : hosts) host += fmt::format(":{}", tasks_a_node);
  return "mpirun --bind-to none --host " + shell_word(join(hosts, ","));
}

std::string on_whole_nodes(const Ranks& ranks, const std::string& command, const Fleet& fleet) {
  return fmt::format("{} {}", launcher_for(ranks, count_gpus_on_node(ranks.front(), fleet), fleet), command);
}

std::string on_own_gpus(const Ranks& ranks, const std::string& command, const Fleet& fleet) {
  const std::vector<Ranks> parts = fleet.by_node(ranks);
  const auto tasks = static_cast<int>(parts.front().size());
  const std::string launcher = launcher_for(ranks, tasks, fleet);
  if (!fleet[ranks.front()].device.is_gpu() || tasks == count_gpus_on_node(ranks.front(), fleet))
    return launcher + " " + command;
  std::vector<std::string> gpus;  // of each node
  for (const Ranks& part : parts) {
    std::vector<std::string> indices;
    for (const int rank : part) indices.push_back(std::to_string(fleet[rank].local_rank));
    gpus.push_back(join(indices, ","));
  }
  if (std::ranges::count(gpus, gpus.front()) == std::ssize(gpus)) {
    return fmt::format("{} env CUDA_VISIBLE_DEVICES={} {}", launcher, gpus.front(), command);
  }
  const std::string node = tasks == 1 ? "$PMIX_RANK" : fmt::format("$((PMIX_RANK / {}))", tasks);
  return fmt::format("{} sh -c {} - {}", launcher,
                     shell_word(fmt::format("shift {}; CUDA_VISIBLE_DEVICES=$1 {}", node, command)), join(gpus, " "));
}

std::string device_flag(const RankInfo& rank) { return rank.device.is_gpu() ? "" : " --device cpu"; }

std::string exactly(const std::string& name) {
  std::string pattern = "^";
  for (const char letter : name) {
    if (std::string_view(R"(\^$.|?*+()[]{})").find(letter) != std::string_view::npos) pattern += '\\';
    pattern += letter;
  }
  return shell_word(pattern + "$");
}

/// The flags without which a filter would not reach the case.
std::string shape_flags(const Record& record) {
  static const std::vector<std::string> kUsual = case_names({});
  const std::vector<std::string> pieces = split(record.name, '/');
  if (std::ranges::count(kUsual, record.name) > 0 || pieces.size() < 3) return "";
  const std::string& suite = record.suite;
  if (suite == "gemm" || suite == "layouts") return " --gemm-shapes " + shell_word(pieces[2]);
  if (suite == "stack") return " --stack-shapes " + shell_word(pieces[2]);
  if (suite == "attention") return " --all-shapes";
  if (suite == "grouped_gemm") return " --all-shapes --recipes " + shell_word(pieces[1]);
  if (!record.params.values.contains("rows")) return "";
  const int64_t tokens = record.params.integer("tokens");
  return fmt::format(" --shapes {}x{}{}", record.params.integer("rows"), record.params.integer("cols"),
                     tokens > 1 ? fmt::format(" --tokens {}", tokens) : "");
}

std::string arguments_for(const Record& record) {
  const Params& params = record.params;
  const std::vector<std::string> pieces = split(record.name, '/');
  if (is_collective(record.name) && pieces.size() >= 4) {
    const std::optional<ElementType> type = find_element_type(pieces[2]);
    std::string flags = type ? fmt::format(" -d {}", type->nccl_tests_name) : "";
    for (size_t i = 4; i < pieces.size(); ++i) {
      if (pieces[i] == "in-place") continue;
      flags +=
          pieces[i].starts_with("root") ? " -r " + shell_word(pieces[i].substr(4)) : " -o " + shell_word(pieces[i]);
    }
    return fmt::format("collective {0} -b {1} -e {1}{2}", shell_word(pieces[1]), shell_word(pieces[3]), flags);
  }
  if (const auto seconds = params.values.find("seconds"); is_soak(record.name) && seconds != params.values.end()) {
    return std::visit([](const auto& value) { return "accept --soak " + shell_word(fmt::format("{}s", value)); },
                      seconds->second);
  }
  std::string flags = shape_flags(record);
  if (!params.text("model").empty()) {
    flags = fmt::format(" --model {} --arms {} --batch {} --context {}", shell_word(params.text("model")),
                        shell_word(params.text("arm")), params.integer("batch"), params.integer("context"));
  }
  return fmt::format("run --suite {} --filter {}{}", shell_word(record.suite), exactly(record.name), flags);
}

}  // namespace

std::string command_for(const Record& record, const Ranks& ranks, const Fleet& fleet) {
  const bool own_gpus = is_collective(record.name) || (record.suite == "decode" && record.ranks.size() > 1);
  const std::string command = "rankbench " + arguments_for(record) + device_flag(fleet[ranks.front()]);
  // A single GPU runs beside the rest of its node, which gives it peers.
  return own_gpus ? on_own_gpus(ranks, command, fleet) : on_whole_nodes(ranks, command, fleet);
}

std::string quick_plan_command_for(const Ranks& ranks, const Fleet& fleet) {
  return on_whole_nodes(ranks, "rankbench accept --plan quick" + device_flag(fleet[ranks.front()]), fleet);
}

}  // namespace rankbench::acceptance
