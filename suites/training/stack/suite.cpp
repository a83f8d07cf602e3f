// A chain of MLP blocks: its forward pass on each rank, and a data-parallel training step over all of them.
#include <fmt/format.h>
#include <unistd.h>

#include <fstream>

#include "core/errors.hpp"
#include "core/units.hpp"
#include "kernels/memory/memory.hpp"
#include "suites/kernels/shapes.hpp"
#include "suites/runner/list_flag.hpp"
#include "suites/runner/suite.hpp"
#include "suites/training/stack/checks.hpp"
#include "suites/training/stack/trainer.hpp"

namespace rankbench {
namespace {

constexpr double kSamplingSeconds = 2;  // for steps beyond --trials, up to --steps

std::optional<double> resident_bytes() {
  int64_t mapped_pages = 0;
  int64_t resident_pages = 0;
  if (!(std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages)) return std::nullopt;
  return static_cast<double>(resident_pages * sysconf(_SC_PAGESIZE));
}

/// One pass or step a sample.
class StackWorkload : public Workload {
 public:
  [[nodiscard]] Work work() const final {
    return {.flops = (trains_ ? 3 : 1) * layout_.forward_flops() * team_.group().size(), .limit = Limit::kCompute};
  }

  void describe(Record& record) const override {
    record.metrics["parameters"] = static_cast<double>(layout_.parameters());
    record.set(metric::kMemoryBytes, static_cast<double>(layout_.bytes(trains_)));
  }

  std::vector<double> measure(const Stopwatch& stopwatch, int trials) final {
    const double steps = std::min<double>(bench_.options.decode.steps, kSamplingSeconds / seconds_);
    return sample(stopwatch, std::max(trials, static_cast<int>(steps)));
  }

  std::vector<double> sample(const Stopwatch& stopwatch, int count) final {
    team_.group().barrier();
    std::vector<double> seconds = stopwatch.time(count, between_samples_, timed_);
    seconds_ = team_.group().max(median(seconds));
    return seconds;
  }

  void conclude(Record& record, const Stopwatch& /*stopwatch*/) override {
    const double rate = layout_.tokens / median(record.samples);
    record.set(metric::kTokensPerSecond, rate * team_.group().size());
    record.set(metric::kTokensPerSecondPerGpu, rate);
    // A step allocates nothing, so what is held now is the peak.
    const std::optional<double> held =
        bench_.machine.on_gpus ? static_cast<double>(free_before_ - bench_.device.free_bytes()) : resident_bytes();
    record.set(metric::kPeakMemoryBytes, team_.group().max(held.value_or(NAN)));
  }

 protected:
  StackWorkload(const StackShape& shape, bool trains, Bench& bench, Team& team)
      : bench_(bench), team_(team), layout_{shape}, trains_(trains), free_before_(bench.device.free_bytes()) {}

  /// Weights that are too small to push themselves out of the cache are evicted before each sample.
  void keep_cold(std::vector<MemoryRange> ranges, std::vector<Launch> afterwards = {}) {
    int64_t bytes = 0;
    for (const MemoryRange& range : ranges) bytes += range.bytes;
    if (bytes < kCacheTurnovers * bench_.device.info().cache_bytes)
      afterwards.insert(afterwards.begin(), bench_.device.prepare(Evict{std::move(ranges)}));
    between_samples_ = in_sequence(std::move(afterwards));
  }

  Bench& bench_;
  Team& team_;
  Launch timed_;
  Launch between_samples_;

 private:
  StackLayout layout_;
  bool trains_;
  int64_t free_before_;
  double seconds_ = kSamplingSeconds;  // of a sample, once the warm-up has taken some
};

class ForwardWorkload final : public StackWorkload {
 public:
  ForwardWorkload(const StackShape& shape, Bench& bench, Team& team)
      : StackWorkload(shape, false, bench, team), stack_(bench.device, shape, bench.options.seed, 0, false) {
    timed_ = bench.device.record(stack_.forward);
    keep_cold({stack_.weights.range()});
  }

  Check check(bool corrupt) override {
    Comparison comparison = stack_comparison();
    check_forward(stack_, comparison);
    checked_ = output().download();
    output().fill_bytes(0xFF);
    timed_();
    if (corrupt) damage_first_value(bench_.device, output().data());
    require_checked_output(comparison);
    return comparison.result();
  }

  std::optional<Check> recheck() override {
    Comparison comparison = stack_comparison();
    require_checked_output(comparison);
    return comparison.result().passed() ? std::nullopt : std::optional(comparison.result());
  }

 private:
  [[nodiscard]] const Array<Bf16Bits>& output() const { return stack_.values.back().output; }

  void require_checked_output(Comparison& comparison) const {
    comparison.require(output().download() == checked_, "the timed pass's output is not the one that was checked");
  }

  LayerStack stack_;
  std::vector<Bf16Bits> checked_;
};

class TrainingWorkload final : public StackWorkload {
 public:
  TrainingWorkload(const StackShape& shape, Bench& bench, Team& team)
      : StackWorkload(shape, true, bench, team),
        trainer_(bench.device, shape, bench.options.seed, team.group()),
        token_(bench.device, std::vector{0.0F}),
        first_loss_(trainer_.loss()) {
    // The all-reduce keeps the wait for another rank's arrival out of the sample.
    keep_cold({trainer_.stack.weights.range(), trainer_.master.range(), trainer_.gradients.range(),
               trainer_.first_moments.range(), trainer_.second_moments.range()},
              {team.communicator().all_reduce(token_.data(), token_.data(), 1, kF32)});
  }

  Check check(bool corrupt) override {
    timed_ = trainer_.record_step(team_.communicator());
    return check_training(trainer_, team_.group(), timed_, corrupt);
  }

  std::optional<Check> recheck() override {
    Comparison comparison = stack_comparison();
    check_update(trainer_, team_.group(), timed_, comparison);
    return comparison.result().passed() ? std::nullopt : std::optional(comparison.result());
  }

  void conclude(Record& record, const Stopwatch& stopwatch) override {
    StackWorkload::conclude(record, stopwatch);
    record.metrics["first_loss"] = first_loss_;
    record.metrics["last_loss"] = trainer_.loss();
    record.metrics["steps_taken"] = trainer_.clock.download().front().steps;
  }

 private:
  Trainer trainer_;
  Array<float> token_;
  double first_loss_;
};

constexpr int64_t kGpuLibraryBytes = 512 * kMiB;  // cuBLASLt's workspace, graphs and the eviction buffer

// A few seconds a step, so that the samples stay within the usual deadline.
constexpr double kMostGpuFlops = 2e15;
constexpr double kMostCpuFlops = 2e11;

const ListOf<StackShape> kStackShapesFlag(
    "stack-shapes", "LIST", "your own stacks: LAYERSxWIDTHxTOKENS,...",
    [](const ListFlag& flag, const std::string& entry) {
      const std::vector<int> sizes =
          flag.sizes_in(entry, {{"LAYERS", 256}, {"WIDTH", kWidestRow}, {"TOKENS", kMostGemmSize}});
      if (sizes[1] % kRowMultiple != 0)
        throw UsageError(fmt::format("--stack-shapes '{}': the width must be a multiple of {}", entry, kRowMultiple));
      return StackShape{sizes[0], sizes[1], sizes[2]};
    });

std::vector<StackShape> shapes_for(const RunOptions& options, const Machine& machine) {
  using Shapes = std::vector<StackShape>;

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
  StackSuite() : Suite("stack") {}

  [[nodiscard]] std::vector<Case> list(const RunOptions& options, const Machine& machine) const override {
    std::vector<Case> cases;
    for (const StackShape& shape : kStackShapesFlag.in(options, shapes_for(options, machine))) {
      for (const std::string pass : {"forward", "train"}) {
        cases.push_back({.params = {{{"pass", pass},
                                     {"layers", shape.layers},
                                     {"width", shape.width},
                                     {"mlp_width", StackLayout{shape}.mlp_width()},
                                     {"tokens", shape.tokens}}},
                         .team_size = pass == "train" ? machine.world_size : 1,
                         .wants_ceiling = false});
      }
    }
    return cases;
  }

  /// A user's shape is refused, and one of ours skipped.
  void vet(std::vector<Case>& selected, const Bench& bench) const override {
    for (Case& item : selected) {
      item.skip_reason = obstacle_to(item, bench);
      if (!item.skip_reason.empty() && kStackShapesFlag.is_in(bench.options)) throw UsageError(item.skip_reason);
    }
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& team) const override {
    if (trains(item)) return std::make_unique<TrainingWorkload>(layout_of(item), bench, team);
    return std::make_unique<ForwardWorkload>(layout_of(item), bench, team);
  }
};

const SuiteRegistration kStackSuite("stack", [] { return std::make_unique<StackSuite>(); });

}  // namespace

}  // namespace rankbench
