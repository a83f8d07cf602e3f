#include "suites/kernels/quant_workloads.hpp"

#include "kernels/dispatch.hpp"
#include "kernels/providers/providers.hpp"
#include "kernels/quant/unpack.hpp"
#include "kernels/reference/reference.hpp"
#include "suites/kernels/normal_weights.hpp"
#include "suites/runner/operands.hpp"
#include "suites/runner/replay.hpp"

namespace rankbench {
namespace {

/// What the two ways share. Both factors reach the multiplication in `factors`, f32 or BF16.
class QuantWorkload : public Replay {
 public:
  void describe(Record& record) const override {
    const double bits = 8 * static_cast<double>(bytes()) / static_cast<double>(rows * cols);
    record.metrics.insert(
        {{"bits_per_weight", bits}, {"compression_ratio", 32 / bits}, {"rms_error", weights.rms_error()}});
  }

 protected:
  QuantWorkload(Format stored, Format multiplied, MatrixShape shape, const Bench& bench)
      : Replay(bench.device),
        format(stored),
        factors(multiplied),
        rows(shape.rows),
        cols(shape.cols),
        weights(format, rows, cols, bench.options.seed),
        input(synthetic_array<uint8_t>(device(), factors, random_values(bench.options.seed, "input", cols), 1, cols)) {}

  [[nodiscard]] int64_t bytes() const { return format.matrix_bytes(rows, cols); }
  [[nodiscard]] Work work_of(Rotation rotation) const {
    return {bytes(), 2 * rows * cols, rotation.launches_per_sample};
  }

  Format format;
  Format factors;
  int64_t rows;
  int cols;
  NormalWeights weights;
  Array<uint8_t> input;
  Array<float> outputs;  // [turn][row]

 private:
  [[nodiscard]] Check compare() const final {
    const std::vector<double> inputs = reference::decode_row(factors, input.download().data(), cols);
    std::vector<reference::Dot> products;
    for (std::vector<double> row : weights.distinct_rows()) {
      if (factors == kBf16) {
        for (double& weight : row) weight = round_to_bf16(static_cast<float>(weight));
      }
      products.push_back(reference::dot(row, inputs));
    }
    const std::vector<float> actual = outputs.download();
    Comparison comparison("fp64", reference::kDotBound);
    for (int64_t row = 0; row < rows; ++row) {
      const reference::Dot& expected = products[weights.distinct_row_of(row)];
      for (int64_t index = row; index < std::ssize(actual); index += rows) {
        comparison.add("row", row, actual[index], expected.value, expected.magnitude);
      }
    }
    return comparison.result();
  }
};

class Packed final : public QuantWorkload {
 public:
  Packed(Format stored, MatrixShape shape, const Bench& bench) : QuantWorkload(stored, kF32, shape, bench) {
    const Rotation rotation = plan_rotation(device().info(), bytes());
    copies_ = copies_of(weights.pack(device()), rotation.turns);
    if (rotation.evicts) evict_before_samples(ranges_of(copies_));
    outputs = Array<float>(device(), rows * rotation.turns);
    const auto turns_with = [&](int geometry) {
      std::vector<Launch> turns(copies_.size());
      for (int turn = 0; turn < rotation.turns; ++turn) {
        turns[turn] = device().prepare(Matvec{{copies_[turn].view()},
                                              reinterpret_cast<const float*>(input.data()),
                                              outputs.data() + turn * rows,
                                              1,
                                              geometry});
      }
      return turns;
    };
    arrange(work_of(rotation), turns_with(bench.timed ? fastest_geometry(turns_with) : 0), {outputs.range()});
  }

 private:
  std::vector<Matrix> copies_;
};

class Unpacking final : public QuantWorkload {
 public:
  Unpacking(Format stored, MatrixShape shape, const Bench& bench)
      : QuantWorkload(stored, unpacked_format(bench.device.info().is_gpu()), shape, bench) {
    const Rotation rotation = plan();
    outputs = Array<float>(device(), rows * rotation.turns);
    std::vector<MemoryRange> written{outputs.range()};
    if (format == factors) {
      copy_plain_weights(rotation);
    } else {
      prepare_unpacking(rotation);
      written.push_back(plain_.front().range());
    }
    std::vector<Launch> turns(rotation.turns);
    for (int turn = 0; turn < rotation.turns; ++turn) {
      const Launch multiply = prepare_product(plain_[turn % plain_.size()], outputs.data() + turn * rows);
      turns[turn] = unpacks_.empty() ? multiply : in_sequence({unpacks_[turn], multiply});
    }
    arrange(work_of(rotation), std::move(turns), std::move(written));
  }

  void describe(Record& record) const override {
    QuantWorkload::describe(record);
    record.params.values["multiplied_in"] = factors.name();
  }

  /// How much of the time is the unpacking's.
  void conclude(Record& record, const Stopwatch& /*stopwatch*/) override {
    if (unpacks_.empty()) return;
    const int samples = device().info().is_gpu() ? 9 : 1;  // of a whole rotation, which is long on a CPU
    const std::vector<double> seconds = device().time(samples, evict_, device().record(unpacks_));
    record.metrics["unpack_seconds"] = median(seconds) / static_cast<double>(unpacks_.size());
  }

 private:
  /// Turns go by the packed bytes, which must be cold. On a CPU, a sample's length goes by all that a launch moves.
  [[nodiscard]] Rotation plan() const {
    Rotation rotation = plan_rotation(device().info(), bytes());
    if (device().info().is_gpu() || rotation.evicts || format == factors) return rotation;
    const int launches =
        plan_rotation(device().info(), bytes() + 2 * factors.matrix_bytes(rows, cols)).launches_per_sample;
    return {round_up(rotation.turns, launches), launches};
  }

  void copy_plain_weights(Rotation rotation) {
    plain_.push_back(weights.upload(device()));
    std::vector<MemoryRange> ranges{plain_.front().range()};
    while (std::ssize(plain_) < rotation.turns) {
      ranges.push_back(plain_.emplace_back(device(), bytes()).range());
      device().copy(plain_.back().data(), plain_.front().data(), bytes());
    }
    if (rotation.evicts) evict_before_samples(ranges);
  }

  /// Every turn unpacks into the same memory, as an engine would, and may find it in the cache.
  void prepare_unpacking(Rotation rotation) {
    packed_ = copies_of(weights.pack(device()), rotation.turns);
    plain_.emplace_back(device(), factors.matrix_bytes(rows, cols));
    for (const Matrix& copy : packed_)
      unpacks_.push_back(prepare_on(device(), Unpack{copy.view(), plain_.front().data()}));
    unpacks_.front()();  // so that the library is tuned on real weights
    if (rotation.evicts) evict_ = device().prepare(Evict{ranges_of(packed_)});
    run_before_samples(evict_);
  }

  [[nodiscard]] Launch prepare_product(const Array<uint8_t>& matrix, float* out) const {
    const auto n = static_cast<int>(rows);
    if (const cpu::Cores* cores = device().cores()) {
      const auto floats = [](const Array<uint8_t>& array) { return reinterpret_cast<const float*>(array.data()); };
      return cpu::prepare(*cores, cpu::F32Gemm{1, n, cols, floats(input), floats(matrix), out}, "openblas");
    }
    Gemm gemm{.m = 1, .n = n, .k = cols, .input = input.data(), .weights = matrix.data(), .wide_out = out};
    for (const Array<uint8_t>& copy : plain_) gemm.tuning_weights.push_back(copy.data());
    return device().prepare(gemm);
  }

  std::vector<Matrix> packed_;
  std::vector<Array<uint8_t>> plain_;  // row-major, in the library's type
  std::vector<Launch> unpacks_;
  Launch evict_;
};

}  // namespace

std::unique_ptr<Workload> packed_workload(Format format, MatrixShape shape, const Bench& bench) {
  return std::make_unique<Packed>(format, shape, bench);
}

std::unique_ptr<Workload> unpacking_workload(Format format, MatrixShape shape, const Bench& bench) {
  return std::make_unique<Unpacking>(format, shape, bench);
}

}  // namespace rankbench
