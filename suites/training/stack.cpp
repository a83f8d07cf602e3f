// A chain of MLP blocks: its forward pass on each rank, and a data-parallel training step over all of them.
#include <fmt/format.h>

#include "core/errors.hpp"
#include "core/units.hpp"
#include "suites/training/stack/layer_stack.hpp"
#include "suites/training/stack/workloads.hpp"

namespace rankbench {
namespace {

constexpr int64_t kGpuLibraryBytes = 512 * kMiB;  // cuBLASLt's workspace, graphs and the eviction buffer

// A few seconds a step, so that the samples stay within the usual deadline.
constexpr double kMostGpuFlops = 2e15;
constexpr double kMostCpuFlops = 2e11;

std::vector<StackShape> shapes_for(const KernelOptions& options, const Machine& machine) {
  using Shapes = std::vector<StackShape>;
  if (!options.stack_shapes.empty()) return options.stack_shapes;
  if (!machine.on_gpus)
    return options.all_shapes ? Shapes{{8, 512, 1}, {8, 512, 32}, {8, 512, 256}} : Shapes{{8, 512, 32}};
  if (!options.all_shapes) return {{8, 512, 512}, {16, 4096, 8192}};
  return {{8, 512, 1}, {8, 512, 32}, {8, 512, 512}, {8, 2048, 4096}, {16, 4096, 8192}, {8, 8192, 8192}};
}

StackLayout layout_of(const Case& item) {
  const Params& params = item.params;
  return {{params.small_integer("layers"), params.small_integer("width"), params.small_integer("tokens")}};
}

bool trains(const Case& item) { return item.params.text("pass") == "train"; }

/// Why the case cannot run here, if so.
std::string obstacle_to(const Case& item, const Bench& bench) {
  const StackLayout layout = layout_of(item);
  const bool on_gpus = bench.machine.on_gpus;
  const int64_t needed = layout.bytes(trains(item)) + (on_gpus ? kGpuLibraryBytes : 0);
  if (needed > bench.free_bytes) {
    return fmt::format("{} needs {} a rank, and {} is free", item.name, format_bytes(needed),
                       format_bytes(bench.free_bytes));
  }
  const double flops = (trains(item) ? 3 : 1) * static_cast<double>(layout.forward_flops());
  const double most = on_gpus ? kMostGpuFlops : kMostCpuFlops;
  if (flops <= most) return "";
  return fmt::format("{} is {} a rank, over the limit of {}", item.name, format_quantity(flops, "FLOP"),
                     format_quantity(most, "FLOP"));
}

class StackSuite final : public Suite {
 public:
  [[nodiscard]] std::string name() const override { return "stack"; }
  [[nodiscard]] std::string description() const override {
    return "a chain of layers, and its training step: stack/forward|train/LAYERSxWIDTHxTOKENS";
  }
  [[nodiscard]] bool must_be_named() const override { return true; }

  [[nodiscard]] std::vector<Case> cases(const RunOptions& options, const Machine& machine) const override {
    std::vector<Case> cases;
    for (const StackShape& shape : shapes_for(options.kernels, machine)) {
      for (const std::string pass : {"forward", "train"}) {
        cases.push_back({.name = fmt::format("stack/{}/{}x{}x{}", pass, shape.layers, shape.width, shape.tokens),
                         .params = {{{"pass", pass},
                                     {"layers", shape.layers},
                                     {"width", shape.width},
                                     {"mlp_width", StackLayout{shape}.mlp_width()},
                                     {"tokens", shape.tokens}}},
                         .team_size = pass == "train" ? machine.world_size : 1,
                         .wants_ceiling = false,
                         .in_main_job = false});
      }
    }
    return cases;
  }

  /// A user's shape is refused, and one of ours skipped.
  void vet(std::vector<Case>& selected, const Bench& bench) const override {
    for (Case& item : selected) {
      item.skip_reason = obstacle_to(item, bench);
      if (!item.skip_reason.empty() && !bench.options.kernels.stack_shapes.empty()) throw UsageError(item.skip_reason);
    }
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& team) const override {
    return (trains(item) ? stack_training_workload : stack_forward_workload)(layout_of(item), bench, team);
  }
};

}  // namespace

std::unique_ptr<Suite> stack_suite() { return std::make_unique<StackSuite>(); }

}  // namespace rankbench
