#include "suites/training/matmul_workload.hpp"

#include "core/errors.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/reference/reference.hpp"
#include "kernels/training/row_operations.hpp"
#include "suites/training/matmul_operand.hpp"
#include "suites/training/race.hpp"
#include "suites/training/tiling.hpp"

namespace rankbench {
namespace {

constexpr int kSampledRows = 96;  // of each operand, over all groups
constexpr int kLeastSampledRows = 8;
constexpr double kFlopsASample = 3e12;  // a few milliseconds of a GPU
constexpr double kMostLaunches = 256;
constexpr double kRaceSeconds = 0.35;
constexpr double kLeastGainOverLoop = 1.03;  // a smaller lead may not outlast the race
constexpr std::array kSchedules{Schedule::kLoop, Schedule::kStreams, Schedule::kBatched};

/// Hopper keeps 14 bits of FP8 partial sums over 128 products. Those errors add at random, so their bound is relative
/// to the root of the sum of squared products.
constexpr double kNarrowSumBound = 0x1p-7;

MatmulOperand operand_of(const MatmulJob& job, ScaledTensor Matmul::*side, uint64_t key) {
  std::vector<ScaledTensor> tensors(job.groups.size());
  std::ranges::transform(job.groups, tensors.begin(), std::mem_fn(side));
  return {key, tensors};
}

class MatmulWorkload final : public Replay {
 public:
  MatmulWorkload(MatmulJob job, const Bench& bench)
      : Replay(bench.device),
        job_(std::move(job)),
        key_(named_key(bench.options.seed, "left")),
        left_(operand_of(job_, &Matmul::left, key_)),
        right_(operand_of(job_, &Matmul::right, named_key(bench.options.seed, "right"))) {
    Work work{.limit = job_.limit};
    for (const Matmul& group : job_.groups) {
      const int64_t outputs = int64_t{group.left.rows} * group.right.rows;
      out_starts_.push_back(out_starts_.back() + outputs);
      work.flops += 2 * outputs * group.left.cols;
    }
    work.bytes = left_.bytes() + right_.bytes() + out_bytes();
    const Rotation rotation = rotation_of_long_launches(device().info(), work.bytes);
    work.launches_per_sample = rotation.launches_per_sample;
    if (job_.limit == Limit::kCompute && !rotation.evicts) {
      const double wanted = std::clamp(kFlopsASample / static_cast<double>(work.flops), 1.0, kMostLaunches);
      work.launches_per_sample = round_up(static_cast<int>(wanted), rotation.turns);
    }

    std::vector<MemoryRange> outputs;
    std::vector<MemoryRange> all;
    while (std::ssize(turns_) < rotation.turns) {
      const auto copy = [&](const MatmulOperand& operand, Array<uint8_t> Turn::*side) {
        return turns_.empty() ? operand.make(device()) : clone(device(), turns_.front().*side);
      };
      turns_.push_back({copy(left_, &Turn::left), copy(right_, &Turn::right), {device(), out_bytes()}});
      outputs.push_back(turns_.back().out.range());
      all.insert(all.end(), {turns_.back().left.range(), turns_.back().right.range(), outputs.back()});
    }
    if (rotation.evicts) evict_before_samples(all);
    if (bench.timed) choose_way(work.launches_per_sample / rotation.turns);
    arrange(work, launches_of(way_), outputs);
  }

  void describe(Record& record) const override {
    const Matmul& first = job_.groups.front();
    if (first.left.recipe.element != first.right.recipe.element) record.params.values["right_element"] = "e4m3";
    if (!device().info().is_gpu()) record.params.values["multiplied_in"] = "f32";
    if (!device().info().is_gpu()) return;
    if (element_bits(first.left.recipe.element) == 8) record.params.values["fast_accumulation"] = false;
    if (job_.grouped) {
      record.metrics["on_streams"] = kSchedules.at(way_) == Schedule::kStreams ? 1 : 0;
      record.metrics["batched"] = kSchedules.at(way_) == Schedule::kBatched ? 1 : 0;
    } else {
      record.metrics["candidate"] = way_;
      record.metrics["candidates"] = count_ways();
    }
  }

  /// The race again, now that the GPU has settled: the first one chose, and so cannot also be the judge.
  void conclude(Record& record, const Stopwatch& /*stopwatch*/) override {
    if (entrants_.empty()) return;
    const std::vector<double> times = race(device(), entrants_, race_seconds());
    const double own = times[std::ranges::find(ways_, way_) - ways_.begin()];
    if (job_.grouped) record.metrics["speedup_over_loop"] = times.front() / own;
    if (!job_.grouped) record.metrics["share_of_fastest_candidate"] = std::ranges::min(times) / own;
  }

 private:
  struct Turn {
    Array<uint8_t> left;
    Array<uint8_t> right;
    Array<uint8_t> out;
  };

  [[nodiscard]] bool is_wide() const { return job_.groups.front().left.recipe.element == Element::kFloat; }
  [[nodiscard]] int64_t out_bytes() const { return out_starts_.back() * (is_wide() ? 4 : 2); }
  [[nodiscard]] double race_seconds() const { return job_.limit == Limit::kCompute ? kRaceSeconds : 0; }

  [[nodiscard]] std::vector<Matmul> groups_in(const Turn& turn) const {
    std::vector<Matmul> groups;
    for (size_t i = 0; i < job_.groups.size(); ++i) {
      Matmul& group = groups.emplace_back(Matmul{left_.view(i, turn.left), right_.view(i, turn.right)});
      if (is_wide()) group.wide_out = reinterpret_cast<float*>(turn.out.data()) + out_starts_[i];
      if (!is_wide()) group.out = reinterpret_cast<Bf16Bits*>(turn.out.data()) + out_starts_[i];
    }
    return groups;
  }

  /// A way is a schedule, or one of the library's algorithms.
  [[nodiscard]] int count_ways() const {
    return job_.grouped ? static_cast<int>(kSchedules.size())
                        : prepare_on(device(), MatmulQuery{groups_in(turns_.front()).front()}).algorithms;
  }

  [[nodiscard]] std::vector<Launch> launches_of(int way) const {
    std::vector<Launch> launches;
    for (const Turn& turn : turns_) {
      std::vector<Matmul> groups = groups_in(turn);
      if (!job_.grouped) groups.front().candidate = way;
      launches.push_back(
          prepare_on(device(), GroupedMatmul{groups, job_.grouped ? kSchedules.at(way) : Schedule::kLoop}));
    }
    return launches;
  }

  void choose_way(int rotations) {
    if (!device().info().is_gpu()) return;
    for (int way = 0, count = std::max(count_ways(), 1); way < count; ++way) {
      std::vector<Launch> launches;
      try {
        launches = launches_of(way);
      } catch (const Unsupported&) {
        if (way == 0) throw;
        continue;
      }
      launches.front()();  // loads the kernels, which cannot happen while a graph is recorded
      entrants_.push_back(device().record(std::vector<Launch>(rotations, in_sequence(launches))));
      ways_.push_back(way);
    }
    way_ = ways_[winner(race(device(), entrants_, race_seconds()), job_.grouped ? kLeastGainOverLoop : 1)];
  }

  /// `count` outputs from `first` on.
  [[nodiscard]] std::vector<double> outputs_of(const Turn& turn, int64_t first, int64_t count) const {
    const auto fetch = [&]<class T>(T) {
      std::vector<T> values(count);
      device().copy(values.data(), turn.out.data() + first * sizeof(T), count * int64_t{sizeof(T)});
      return widen(values);
    };
    return is_wide() ? fetch(float{}) : fetch(Bf16Bits{});
  }

  /// Finds what was never written, which a sample would miss.
  void require_all_finite(Comparison& comparison, const Turn& turn) const {
    const int64_t on_device = is_wide() ? 0 : out_starts_.back() / kRowMultiple * kRowMultiple;
    const Array<float> amax(device(), std::vector<float>{0});
    if (on_device > 0)
      run_on(device(), FindAmax{reinterpret_cast<const Bf16Bits*>(turn.out.data()), on_device, amax.data()});
    std::vector<double> rest = outputs_of(turn, on_device, out_starts_.back() - on_device);
    rest.push_back(amax.download().front());
    require_finite(comparison, rest);
  }

  [[nodiscard]] Check compare() const override {
    const bool narrow = device().info().is_gpu() && element_bits(job_.groups.front().left.recipe.element) <= 8;
    Comparison comparison = narrow ? Comparison("fp64-rms", kNarrowSumBound) : Comparison("fp64", reference::kDotBound);
    const int most = std::max(kLeastSampledRows, kSampledRows / static_cast<int>(job_.groups.size()));
    for (size_t group = 0; group < job_.groups.size(); ++group) {
      const int64_t n = job_.groups[group].right.rows;
      std::vector<std::pair<int64_t, std::vector<double>>> cols;
      for (const int64_t col : reference::sample_indices(n, most, key_ + group))
        cols.emplace_back(col, right_.row(group, static_cast<int>(col)));
      for (const int64_t row : reference::sample_indices(job_.groups[group].left.rows, most / 2, ~key_ + group)) {
        const std::vector<double> left = left_.row(group, static_cast<int>(row));
        const int64_t first = out_starts_[group] + row * n;
        std::vector<reference::Dot> expected;
        expected.reserve(cols.size());
        for (const auto& [col, right] : cols) expected.push_back(reference::dot(left, right));
        for (const Turn& turn : turns_) {
          const std::vector<double> found = outputs_of(turn, first, n);
          for (size_t i = 0; i < cols.size(); ++i) {
            const auto [value, magnitude, squares] = expected[i];
            comparison.add("element", first + cols[i].first, found[cols[i].first], value,
                           narrow ? std::sqrt(squares) : magnitude,
                           is_wide() ? 0 : reference::kBf16Rounding * std::abs(value));
          }
        }
      }
    }
    for (const Turn& turn : turns_) require_all_finite(comparison, turn);
    return comparison.result();
  }

  MatmulJob job_;
  uint64_t key_;
  MatmulOperand left_;
  MatmulOperand right_;
  std::vector<int64_t> out_starts_{0};  // of each group, in elements; then the end
  std::vector<Turn> turns_;
  int way_ = 0;
  std::vector<int> ways_;  // those that the device has, each with an entrant
  std::vector<Launch> entrants_;
};

}  // namespace

Matmul matmul_of_pass(const Recipe& recipe, GemmShape shape, const std::string& pass) {
  const auto [m, n, k] = shape;
  Recipe right = recipe;
  if (recipe.element == Element::kE5m2) right.element = Element::kE4m3;
  if (recipe.scaling == Scaling::kBlock && pass != "wgrad") right.scaling = Scaling::kTile;
  Matmul op{{recipe, m, k}, {right, n, k}};
  if (pass == "dgrad") op = {{recipe, m, n}, {right, k, n}};
  if (pass == "wgrad") op = {{recipe, n, m}, {right, k, m}};
  op.left.transposed = recipe.scaling == Scaling::kNone && pass == "wgrad";
  op.right.transposed = recipe.scaling == Scaling::kNone && pass != "forward";
  return op;
}

std::unique_ptr<Workload> matmul_workload(MatmulJob job, const Bench& bench) {
  // Before the operands are made, which takes far longer.
  const std::string obstacle = prepare_on(bench.device, MatmulQuery{job.groups.front()}).obstacle;
  if (!obstacle.empty()) throw Unsupported(obstacle);
  return std::make_unique<MatmulWorkload>(std::move(job), bench);
}

}  // namespace rankbench
