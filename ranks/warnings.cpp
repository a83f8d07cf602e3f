#include "ranks/warnings.hpp"

#include <fmt/format.h>

#include <cmath>

#include "core/text.hpp"
#include "ranks/cpu_binding.hpp"
#include "ranks/host_list.hpp"
#include "results/analysis/differences.hpp"

namespace rankbench {
namespace {

constexpr size_t kMostDifferences = 8;
constexpr const char* kUnbind = "Launch with `mpirun --bind-to none` or `srun --cpu-bind=none`, on whole nodes";

std::string warning_of(const Difference& difference, const std::vector<std::string>& hosts) {
  return fmt::format("ranks differ: {} is {} for {}, and {} for {}. {}", difference.what, difference.value,
                     locate_ranks(difference.ranks, hosts), difference.usual, difference.tied ? "as many" : "most",
                     difference.what.starts_with("NCCL_")
                         ? "Set it alike everywhere; mpirun passes a variable to other hosts only with -x"
                         : "Make the hosts alike");
}

}  // namespace

std::optional<std::string> warning_of_old_kernels(const std::vector<RankInfo>& ranks) {
  constexpr double kFirstWithFp8 = 8.9;
  for (const RankInfo& rank : ranks) {
    const std::string& own = value_of(rank.device.details, "compute_capability");
    const double gpu = parse_finite(own).value_or(0);
    const double kernels = parse_finite(value_of(rank.device.details, kKernelCapability)).value_or(gpu);
    if (std::floor(kernels) >= std::floor(gpu) && (kernels >= kFirstWithFp8 || gpu < kFirstWithFp8)) continue;
    return fmt::format(
        "the kernels are older than the GPU, and may be slow or skipped on every rank alike: they were built for "
        "compute capability {:.1f}, and the {} has {}. Build again with -DCMAKE_CUDA_ARCHITECTURES={:.0f}",
        kernels, rank.device.name, own, 10 * gpu);
  }
  return std::nullopt;
}

std::vector<std::string> warnings_of(const std::vector<RankInfo>& ranks) {
  std::vector<std::string> hosts;
  std::vector<int> far;
  std::vector<int> cramped;
  for (const RankInfo& rank : ranks) {
    hosts.push_back(rank.host);
    if (!rank.device.is_gpu()) continue;
    const Processors mask = parse_processors(rank.cpus);
    if (Binding{mask, parse_processors(rank.gpu_cpus)}.is_far()) far.push_back(rank.rank);
    if (mask.size() == 1 && ranks.size() > 1) cramped.push_back(rank.rank);
  }
  std::vector<std::string> warnings;
  const std::vector<Difference> differences = find_differences(ranks);
  for (const Difference& difference : differences) {
    if (warnings.size() < kMostDifferences) warnings.push_back(warning_of(difference, hosts));
  }
  if (differences.size() > warnings.size()) {
    warnings.push_back(fmt::format("ranks differ in {} too; see `ranks` in run.json",
                                   counted(differences.size() - warnings.size(), "other way")));
  }
  if (!far.empty()) {
    const RankInfo& first = ranks[far.front()];
    warnings.push_back(
        fmt::format("{} may run far from the GPU, which slows host copies and NCCL: rank {} has processors {}, and its "
                    "GPU is near {}. {}",
                    locate_ranks(far, hosts), first.rank, first.cpus, first.gpu_cpus, kUnbind));
  }
  if (!cramped.empty()) {
    warnings.push_back(fmt::format("{} must share one processor with NCCL's threads, which slows collectives. {}",
                                   locate_ranks(cramped, hosts), kUnbind));
  }
  if (const auto warning = warning_of_old_kernels(ranks)) warnings.push_back(*warning);
  return warnings;
}

}  // namespace rankbench
