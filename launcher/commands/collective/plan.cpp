#include "launcher/commands/collective/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/units.hpp"

namespace rankbench {
namespace {

/// On a GPU that is all ours, nccl-tests' limit, so that both end at the same size.
int64_t largest_size(const SweepOptions& options, const Bench& bench, int64_t memory_bytes) {
  constexpr int kHostCopies = 8;  // ours, MPI's own, and room to spare
  if (!bench.machine.on_gpus) return bench.free_bytes / kHostCopies;
  const int64_t reserve = std::min<int64_t>(ceil_div(memory_bytes, 16 * kGiB), 4) * kGiB;
  return (std::min(memory_bytes - reserve, bench.free_bytes) - kGiB) / (options.method.checks > 0 ? 3 : 2);
}

void fit_sizes(const SweepOptions& options, const Bench& bench, int64_t memory_bytes, SweepPlan& plan) {
  nccl_tests::Settings sizes = options.sizes;
  const int64_t largest = largest_size(options, bench, memory_bytes);
  if (sizes.min_bytes > bench.free_bytes || largest <= 0) {
    throw UsageError(fmt::format("-b (--minbytes) of {} does not fit: a rank has {} free",
                                 format_bytes(sizes.min_bytes), format_bytes(bench.free_bytes)));
  }
  plan.most_bytes = sizes.max_bytes = std::min(sizes.max_bytes, largest);
  sizes.min_bytes = std::min(sizes.min_bytes, largest);
  plan.sizes = sweep_sizes(sizes);
  if (largest < options.sizes.max_bytes)
    plan.notices.push_back(fmt::format("memory limits the sizes to {}", format_bytes(largest)));
}

void list_variants(const SweepOptions& options, SweepPlan& plan) {
  size_t fewest = plan.group_of_rank.size();
  for (const std::vector<int>& group : plan.groups) {
    if (group.size() > 1) fewest = std::min(fewest, group.size());
  }
  if (options.root.value_or(0) >= static_cast<int>(fewest)) {
    throw UsageError(fmt::format("-r (--root) is {}, but a group has only {}", *options.root, counted(fewest, "rank")));
  }
  const int last_root = options.root.value_or(static_cast<int>(fewest) - 1);
  for (const ElementType& type : options.types) {
    for (const std::string& op : options.ops) {
      for (int root = options.root.value_or(0); root <= last_root; ++root)
        plan.variants.push_back({options.collective, std::string(type.name), 0, op, root});
    }
  }
}

void describe_groups(const SweepOptions& options, const std::vector<int>& node_of_rank, SweepPlan& plan) {
  std::vector<int> alone;
  bool spans_two_nodes = false;
  for (const std::vector<int>& group : plan.groups) {
    std::set<int> nodes;
    for (const int rank : group) nodes.insert(node_of_rank[rank]);
    spans_two_nodes = spans_two_nodes || (nodes.size() == 2 && group.size() > 2);
    if (group.size() == 1) alone.push_back(group.front());
  }
  if (!alone.empty()) {
    plan.untested =
        fmt::format("one rank tests no fabric, and {} had no other to work with; {}", describe_ranks(alone),
                    node_of_rank.size() == 1 ? "launch two or more, as with mpirun -np 2" : "choose other groups");
  }
  if (spans_two_nodes && options.collective == Collective::kAllReduce) {
    plan.notices.emplace_back(
        "an all-reduce on two nodes says nothing about the network: most of it can be summed within each node, and "
        "busbw can exceed what the links between them carry. Use --groups rail, or alltoall");
  }
}

/// A setting that could do nothing is refused, or else noted where nccl-tests' command lines have it.
void vet_settings(const SweepOptions& options, const Bench& bench, SweepPlan& plan) {
  const Drill& drill = bench.options.drill;
  if (bench.shared && options.least_busbw)
    throw UsageError("NCCL_TESTS_MIN_BW needs times, and ranks that share a GPU give none");
  if (bench.shared && options.method.checks == 0)
    throw UsageError("ranks that share a GPU are not timed, so -c 0 leaves nothing to do");
  if (drill.kind == Drill::Kind::kCorrupt && options.method.checks == 0)
    throw UsageError("--inject corrupt needs the check that -c 0 turns off");
  const auto ranks = static_cast<int>(group_of(drill.rank, plan.groups).size());
  const bool strikes_once =
      drill.kind == Drill::Kind::kCorrupt || drill.kind == Drill::Kind::kHang || drill.kind == Drill::Kind::kCrash;
  if (strikes_once &&
      collective_size(options.collective, plan.sizes.front(), options.types.front().bytes, ranks).bytes == 0)
    throw UsageError("--inject strikes in the first row, whose size rounds down to 0; raise -b");
  if (!bench.machine.on_gpus && options.method.registration != Registration::kNone)
    plan.notices.emplace_back("-R has no effect, since MPI registers no buffers");
}

}  // namespace

SweepPlan plan_sweep(const SweepOptions& options, const Bench& bench, int64_t memory_bytes) {
  const std::vector<int>& node_of_rank = bench.teams.node_of_rank();
  SweepPlan plan{
      .group_of_rank = options.split.empty() ? group_numbers(options.groups_by, node_of_rank) : options.split,
      .notices = options.notices};
  plan.groups = groups_of(plan.group_of_rank);
  fit_sizes(options, bench, memory_bytes, plan);
  list_variants(options, plan);
  describe_groups(options, node_of_rank, plan);
  vet_settings(options, bench, plan);
  return plan;
}

}  // namespace rankbench
