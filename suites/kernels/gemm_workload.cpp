// The one GEMM workload: its operands, its turns and their check.
#include "suites/kernels/gemm_workload.hpp"

#include <utility>

#include "core/errors.hpp"
#include "kernels/cast/cast.hpp"
#include "kernels/cast/reference.hpp"
#include "kernels/device/array.hpp"
#include "kernels/device/autotune.hpp"
#include "kernels/device/device.hpp"
#include "kernels/formats/recipe.hpp"
#include "kernels/formats/reference.hpp"
#include "kernels/formats/scales.hpp"
#include "kernels/formats/synthetic.hpp"
#include "kernels/weights/weights.hpp"
#include "suites/runner/replay.hpp"

namespace rankbench {
namespace {

/// One side of a group of GEMMs, in one piece of memory. Formats that a device can synthesize are the source's values.
/// The others are random codes that fill their range, under random scales. The reference reads nothing back.
class GemmOperand {
 public:
  /// The tensors give recipe, sizes and layout, and no memory.
  GemmOperand(Synthetic source, std::vector<ScaledTensor> tensors);

  /// The recipe's own size for all groups.
  [[nodiscard]] int64_t bytes() const;

  [[nodiscard]] Array<uint8_t> make(Device& device) const;
  [[nodiscard]] ScaledTensor view(size_t group, const Array<uint8_t>& memory) const;
  [[nodiscard]] std::vector<double> row(size_t group, int index) const;

 private:
  [[nodiscard]] double code_value(size_t group, int line, int place) const;
  [[nodiscard]] uint32_t stored_scale(size_t group, int row, int block) const;
  [[nodiscard]] std::vector<uint8_t> scales_of(size_t group) const;

  Synthetic source_;
  std::vector<ScaledTensor> tensors_;
  Recipe recipe_;
  std::optional<Format> synthesized_;
  float tensor_scale_ = 1;        // the first thing in memory
  std::vector<uint8_t> pattern_;  // otherwise, this repeats through all of it, under the scales
  std::vector<int64_t> starts_;   // of each group's codes, which its scales follow; then the end
};

constexpr int64_t kAlignment = 256;
constexpr float kFp8Deviation = 100;  // fills E4M3's range
constexpr int64_t kLinesAGroup = 1 << 24;
constexpr int64_t kPatternWords = 65521;  // a prime, so that no two rows of any shape in use start alike

std::vector<uint8_t> random_codes(uint64_t key, Element element) {
  const int bits = element_bits(element);
  std::vector<uint32_t> words(kPatternWords);
  for (int64_t i = 0; i < kPatternWords * 32 / bits; ++i) {
    const uint32_t code = encode_element(element, random_bell(key, i), largest_code(element) / 3);
    words[i * bits / 32] |= code << (i * bits % 32);
  }
  const auto* bytes = reinterpret_cast<const uint8_t*>(words.data());
  return {bytes, bytes + 4 * kPatternWords};
}

int64_t scales_offset(const ScaledTensor& tensor) { return round_up(tensor.code_bytes(), kAlignment); }

GemmOperand::GemmOperand(Synthetic source, std::vector<ScaledTensor> tensors)
    : source_(source), tensors_(std::move(tensors)), recipe_(tensors_.front().recipe), starts_{kAlignment} {
  if (recipe_.scaling == Scaling::kNone) {
    synthesized_ = recipe_.element == Element::kFloat ? kF32 : kBf16;
  } else if (recipe_.scaling == Scaling::kTensor && recipe_.element == Element::kE4m3) {
    synthesized_ = kFp8;
    tensor_scale_ = std::exchange(source_.deviation, kFp8Deviation) / kFp8Deviation;
  } else {
    pattern_ = random_codes(source.key, recipe_.element);
    if (has_tensor_scale(recipe_.scaling))
      tensor_scale_ = (0.5F + random_fraction(~source.key, 0)) / largest_code(recipe_.element);
  }
  for (const ScaledTensor& tensor : tensors_) {
    starts_.push_back(starts_.back() + scales_offset(tensor) + round_up(tensor.padded_scale_bytes(), kAlignment));
  }
}

int64_t GemmOperand::bytes() const {
  int64_t sum = 0;
  for (const ScaledTensor& tensor : tensors_) sum += tensor.bytes();
  return sum;
}

uint32_t GemmOperand::stored_scale(size_t group, int row, int block) const {
  const int64_t scale_row = recipe_.scaling == Scaling::kTile ? row / 128 : row;
  const float fraction = random_fraction(source_.key + 1 + group, scale_row << 20 | block);
  if (recipe_.scaling == Scaling::kMx) return 122 + static_cast<uint32_t>(3 * fraction);
  if (recipe_.scaling == Scaling::kNv) return 0x30 + static_cast<uint32_t>(16 * fraction);  // 0.5 to 2
  return bits_as<uint32_t>((0.5F + fraction) / largest_code(recipe_.element));
}

std::vector<uint8_t> GemmOperand::scales_of(size_t group) const {
  const ScaledTensor& tensor = tensors_[group];
  std::vector<uint8_t> bytes(tensor.padded_scale_bytes());
  ScaledTensor on_host = tensor;
  on_host.scales = bytes.data();
  const int blocks = tensor.blocks();
  for (int row = 0; row < tensor.rows && !bytes.empty(); row += recipe_.scaling == Scaling::kTile ? 128 : 1) {
    for (int block = 0; block < blocks; ++block)
      store_scale(on_host, recipe_.scaling, blocks, row, block, stored_scale(group, row, block));
  }
  return bytes;
}

Array<uint8_t> GemmOperand::make(Device& device) const {
  Array<uint8_t> memory =
      synthesized_ ? Array<uint8_t>(device, starts_.back()) : repeat_pattern(device, pattern_, starts_.back());
  device.copy(memory.data(), &tensor_scale_, sizeof tensor_scale_);
  for (size_t group = 0; group < tensors_.size(); ++group) {
    const ScaledTensor tensor = view(group, memory);
    const int64_t first_line = static_cast<int64_t>(group) * kLinesAGroup;
    if (synthesized_)
      device.run(Synthesize{*synthesized_, source_, first_line, tensor.lines(), tensor.line_length(), tensor.codes});
    if (tensor.padded_scale_bytes() > 0) memory.upload(scales_of(group), starts_[group] + scales_offset(tensor));
  }
  return memory;
}

ScaledTensor GemmOperand::view(size_t group, const Array<uint8_t>& memory) const {
  ScaledTensor tensor = tensors_[group];
  tensor.tensor_scale = memory.as<float>();
  tensor.codes = memory.data() + starts_[group];
  tensor.scales = memory.data() + starts_[group] + scales_offset(tensor);
  return tensor;
}

double GemmOperand::code_value(size_t group, int line, int place) const {
  if (synthesized_) {
    const SyntheticRow values = source_.row(static_cast<int64_t>(group) * kLinesAGroup + line);
    return synthesized_->visit(
        [&]<class F>(F) -> double { return F::weight(synthetic_block<F>(values, place, 1), 0); });
  }
  const int bits = element_bits(recipe_.element);
  const int64_t bit =
      (starts_[group] * 8 + (int64_t{line} * tensors_[group].line_length() + place) * bits) % (kPatternWords * 32);
  return reference::code_value(recipe_.element, (pattern_[bit / 8] >> (bit % 8)) & ((1U << bits) - 1));
}

std::vector<double> GemmOperand::row(size_t group, int index) const {
  const ScaledTensor& tensor = tensors_[group];
  const int step = block_cols(recipe_.scaling) > 0 ? block_cols(recipe_.scaling) : tensor.cols;
  std::vector<double> values(tensor.cols);
  double scale = tensor_scale_;
  for (int col = 0; col < tensor.cols; ++col) {
    if (col % step == 0 && tensor.padded_scale_bytes() > 0) {
      scale = tensor_scale_ * reference::scale_value(recipe_.scaling, stored_scale(group, index, col / step));
    }
    values[col] = scale * (tensor.transposed ? code_value(group, col, index) : code_value(group, index, col));
  }
  return values;
}

// Of the output, over all groups.
constexpr int kSampledOutputRows = 32;
constexpr int kSampledOutputCols = 256;
constexpr double kFlopsASample = 3e12;  // a few milliseconds of a GPU
constexpr double kMostLaunches = 256;
// Longer samples of large GEMMs, so that the trials outlast the swings of a clock at the power limit.
constexpr double kLongSampleLaunches = 16;
constexpr double kLongSampleFlops = 2e13;
constexpr double kRaceSeconds = 0.35;
constexpr double kLeastGainOverLoop = 1.03;  // a smaller lead may not outlast the race
constexpr std::array kSchedules{Schedule::kLoop, Schedule::kStreams, Schedule::kBatched, Schedule::kExperts};

/// Hopper keeps 14 bits of FP8 partial sums over 128 products. Those errors add at random, so their bound is relative
/// to the root of the sum of squared products.
constexpr double kNarrowSumBound = 0x1p-7;

GemmOperand operand_of(const std::vector<Gemm>& groups, ScaledTensor Gemm::*side, Synthetic source) {
  const std::vector<ScaledTensor> tensors = each_of(groups, std::mem_fn(side));
  return {source, tensors};
}

/// Copies of some GEMMs' operands and outputs on a device, and the check of their products.
class GemmTurns {
 public:
  GemmTurns(std::vector<Gemm> groups, const DeviceBench& bench)
      : device_(bench.device),
        groups_(std::move(groups)),
        key_(bench.options.seed),
        left_(operand_of(groups_, &Gemm::left, random_values(key_, "input", groups_.front().left.cols))),
        right_(operand_of(groups_, &Gemm::right, random_weights(key_, "weights", groups_.front().left.cols))) {
    for (const Gemm& group : groups_)
      out_starts_.push_back(out_starts_.back() + int64_t{group.left.rows} * group.right.rows);
  }

  [[nodiscard]] Work work(Limit limit) const {
    Work work{.bytes = left_.bytes() + right_.bytes() + out_bytes(), .limit = limit};
    for (const Gemm& group : groups_) work.flops += int64_t{2} * group.left.rows * group.right.rows * group.left.cols;
    return work;
  }

  /// Returns its memory: the output, and then the operands.
  std::array<MemoryRange, 3> add_turn() {
    const bool is_first = turns_.empty();
    turns_.push_back({is_first ? left_.make(device_) : turns_.front().left.clone(),
                      is_first ? right_.make(device_) : turns_.front().right.clone(),
                      {device_, out_bytes()}});
    return {turns_.back().out.range(), turns_.back().left.range(), turns_.back().right.range()};
  }

  [[nodiscard]] std::vector<Gemm> groups_in(int index, int algorithm) const {
    const Turn& turn = turns_[index];
    std::vector<Gemm> groups = groups_;
    for (size_t i = 0; i < groups.size(); ++i) {
      groups[i].left = left_.view(i, turn.left);
      groups[i].right = right_.view(i, turn.right);
      groups[i].algorithm = algorithm;
      if (is_wide()) groups[i].wide_out = turn.out.as<float>() + out_starts_[i];
      if (!is_wide()) groups[i].out = turn.out.as<Bf16Bits>() + out_starts_[i];
    }
    return groups;
  }

  [[nodiscard]] std::vector<int64_t> sampled_cols(size_t group) const {
    return reference::sample_indices(groups_[group].right.rows, share_of(kSampledOutputCols, 8), key_ + group);
  }

  [[nodiscard]] Check compare() const {
    const bool narrow = device_.info().is_gpu() && element_bits(groups_.front().left.recipe.element) <= 8;
    Comparison comparison = narrow ? Comparison("fp64-rms", kNarrowSumBound) : Comparison("fp64", reference::kDotBound);
    for (size_t group = 0; group < groups_.size(); ++group) {
      const int64_t n = groups_[group].right.rows;
      std::vector<std::pair<int64_t, std::vector<double>>> cols;
      for (const int64_t col : sampled_cols(group)) cols.emplace_back(col, right_.row(group, static_cast<int>(col)));
      for (const int64_t row :
           reference::sample_indices(groups_[group].left.rows, share_of(kSampledOutputRows, 4), ~key_ + group)) {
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

 private:
  struct Turn {
    Array<uint8_t> left;
    Array<uint8_t> right;
    Array<uint8_t> out;
  };

  [[nodiscard]] bool is_wide() const { return groups_.front().left.recipe.element == Element::kFloat; }
  [[nodiscard]] int64_t out_bytes() const { return out_starts_.back() * (is_wide() ? 4 : 2); }
  [[nodiscard]] int share_of(int samples, int least) const {
    return std::max(least, samples / static_cast<int>(groups_.size()));
  }

  /// `count` outputs from `first` on.
  [[nodiscard]] std::vector<double> outputs_of(const Turn& turn, int64_t first, int64_t count) const {
    const auto fetch = [&]<class T>(T) {
      std::vector<T> values(count);
      device_.copy(values.data(), turn.out.data() + first * sizeof(T), count * int64_t{sizeof(T)});
      return widen(values);
    };
    return is_wide() ? fetch(float{}) : fetch(Bf16Bits{});
  }

  /// Finds what was never written, which a sample would miss.
  void require_all_finite(Comparison& comparison, const Turn& turn) const {
    const int64_t on_device = is_wide() ? 0 : out_starts_.back() / kRowMultiple * kRowMultiple;
    const Array<float> amax(device_, std::vector<float>{0});
    if (on_device > 0) device_.run(FindAmax{turn.out.as<Bf16Bits>(), on_device, amax.data()});
    std::vector<double> rest = outputs_of(turn, on_device, out_starts_.back() - on_device);
    rest.push_back(amax.download().front());
    require_finite(comparison, rest);
  }

  Device& device_;
  std::vector<Gemm> groups_;
  uint64_t key_;
  GemmOperand left_;
  GemmOperand right_;
  std::vector<int64_t> out_starts_{0};  // of each group, in elements; then the end
  std::vector<Turn> turns_;
};

/// A way is a schedule of a grouped GEMM, or one of the library's algorithms for a single one.
class GemmWorkload final : public Replay {
 public:
  GemmWorkload(GemmJob job, const DeviceBench& bench)
      : Replay(bench.device), job_(std::move(job)), turns_(job_.groups, bench) {
    Work work = turns_.work(job_.limit);
    const Rotation rotation = rotation_of_long_launches(device().info(), work.bytes);
    work.launches_per_sample = rotation.launches_per_sample;
    Autotuning tuning{.least_launches = kLeastTunedLaunches};
    if (job_.limit == Limit::kCompute && !rotation.evicts) {
      const auto flops = static_cast<double>(work.flops);
      const double wanted = std::clamp(kFlopsASample / flops, 1.0, kMostLaunches);
      tuning = {.least_launches = static_cast<int>(wanted), .seconds = kRaceSeconds};
      const double lengthened = std::max(wanted, std::min(kLongSampleLaunches, kLongSampleFlops / flops));
      work.launches_per_sample = round_up(static_cast<int>(lengthened), rotation.turns);
    }

    std::vector<MemoryRange> outputs;
    std::vector<MemoryRange> all;
    for (int turn = 0; turn < rotation.turns; ++turn) {
      const std::array<MemoryRange, 3> memory = turns_.add_turn();
      outputs.push_back(memory.front());
      all.insert(all.end(), memory.begin(), memory.end());
    }
    if (rotation.evicts) evict_before_samples(all);

    ways_ = job_.grouped ? static_cast<int>(kSchedules.size())
                         : std::max(1, device().prepare(GemmQuery{turns_.groups_in(0, 0).front()}).algorithms);
    const auto launches_of = [&](int way) {
      std::vector<Launch> launches(rotation.turns);
      for (int turn = 0; turn < rotation.turns; ++turn) {
        launches[turn] =
            device().prepare(job_.grouped ? GroupedGemm{turns_.groups_in(turn, kAutotuned), kSchedules.at(way)}
                                          : GroupedGemm{turns_.groups_in(turn, way)});
      }
      return launches;
    };
    if (bench.timed && device().info().is_gpu()) {
      way_ = winner(tuner_.emplace(device(), ways_, launches_of, tuning).race(), job_.grouped ? kLeastGainOverLoop : 1);
    }
    arrange(work, launches_of(way_), outputs);
  }

  void describe(Record& record) const override {
    const Gemm& first = job_.groups.front();
    if (first.left.recipe.element != first.right.recipe.element) record.params.values["right_element"] = "e4m3";
    if (!device().info().is_gpu()) record.params.values["multiplied_in"] = "f32";
    if (!device().info().is_gpu()) return;
    if (element_bits(first.left.recipe.element) == 8) record.params.values["fast_accumulation"] = false;
    if (job_.grouped) {
      record.metrics["on_streams"] = kSchedules.at(way_) == Schedule::kStreams ? 1 : 0;
      record.metrics["batched"] = kSchedules.at(way_) == Schedule::kBatched ? 1 : 0;
      record.metrics["expert_kernel"] = kSchedules.at(way_) == Schedule::kExperts ? 1 : 0;
    } else {
      record.metrics["candidate"] = way_;
      record.metrics["candidates"] = ways_;
    }
  }

  /// The race again, now that the GPU has settled: the first one chose, and so cannot also be the judge.
  void conclude(Record& record, const Stopwatch& /*stopwatch*/) override {
    if (!tuner_) return;
    const std::vector<double> times = tuner_->race();
    if (job_.grouped) record.set(metric::kSpeedupOverLoop, times.front() / times[way_]);
    if (!job_.grouped) record.metrics["share_of_fastest_candidate"] = std::ranges::min(times) / times[way_];
  }

 private:
  [[nodiscard]] Check compare() const override { return turns_.compare(); }

  GemmJob job_;
  GemmTurns turns_;
  std::optional<Autotuner> tuner_;
  int ways_ = 1;
  int way_ = 0;
};

}  // namespace

Gemm gemm_of_pass(const Recipe& recipe, GemmShape shape, const std::string& pass) {
  const auto [m, n, k] = shape;
  Recipe right = recipe;
  if (recipe.element == Element::kE5m2) right.element = Element::kE4m3;
  if (recipe.scaling == Scaling::kBlock && pass != "wgrad") right.scaling = Scaling::kTile;
  Gemm op{{recipe, m, k}, {right, n, k}};
  if (pass == "dgrad") op = {{recipe, m, n}, {right, k, n}};
  if (pass == "wgrad") op = {{recipe, n, m}, {right, k, m}};
  op.left.transposed = recipe.scaling == Scaling::kNone && pass == "wgrad";
  op.right.transposed = recipe.scaling == Scaling::kNone && pass != "forward";
  return op;
}

std::unique_ptr<Workload> gemm_workload(GemmJob job, const DeviceBench& bench) {
  // Before the operands are made, which takes far longer.
  const std::string obstacle = bench.device.prepare(GemmQuery{job.groups.front()}).obstacle;
  if (!obstacle.empty()) throw Unsupported(obstacle);
  return std::make_unique<GemmWorkload>(std::move(job), bench);
}

Computation repeatable_gemm(const Params& params, const DeviceBench& bench) {
  const Gemm op = gemm_of_pass(Recipe::named(params.text("format")), gemm_shape_in(params));
  const auto turns = std::make_shared<GemmTurns>(std::vector{op}, bench);
  const MemoryRange output = turns->add_turn().front();
  return {bench.device.prepare(turns->groups_in(0, kUntuned).front()), turns->work(Limit::kCompute), output,
          [turns] { return turns->compare(); }, first_unsampled(turns->sampled_cols(0)) * int64_t{sizeof(Bf16Bits)}};
}

}  // namespace rankbench
