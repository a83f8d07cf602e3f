#include "suites/gemm_workload.hpp"

#include <algorithm>

#include "kernels/reference/reference.hpp"
#include "suites/operands.hpp"
#include "suites/replay.hpp"

namespace rankbench {
namespace {

constexpr int kSampledTokens = 32;
constexpr int kSampledRows = 256;
constexpr float kFp8Deviation = 100;  // fills E4M3's range

// Beyond the output's rounding, relative to the sum of |w x|. FP8 tensor cores keep fewer bits in their partial sums.
constexpr double kFp8Bound = 2e-4;

/// A row-major operand. FP8 has one scale for the whole tensor.
struct Operand {
  Format format;
  Synthetic source;
  int cols;
  float scale = 1;

  Operand(Format operand_format, Synthetic values, int k) : format(operand_format), source(values), cols(k) {
    if (format == kFp8) scale = std::exchange(source.deviation, kFp8Deviation) / kFp8Deviation;
  }

  [[nodiscard]] Array<uint8_t> make(Device& device, int64_t rows) const {
    return synthetic_array<uint8_t>(device, format, source, rows, cols);
  }

  [[nodiscard]] std::vector<double> row(int64_t index) const {
    std::vector<double> values = reference::FileRow(format, source, index, cols, false).values();
    for (double& value : values) value *= scale;
    return values;
  }
};

class GemmWorkload final : public Replay {
 public:
  GemmWorkload(Format format, int m, int n, int k, const Bench& bench)
      : Replay(bench.device),
        format_(format),
        m_(m),
        n_(n),
        k_(k),
        input_(format_, random_values(bench.options.seed, "input", k_), k_),
        weights_(format_, random_weights(bench.options.seed, "weights", k_), k_),
        input_values_(input_.make(device(), m_)),
        input_scale_(device(), std::vector{input_.scale}),
        weight_scale_(device(), std::vector{weights_.scale}),
        copies_{weights_.make(device(), n_)} {
    const int64_t outputs = int64_t{m_} * n_;
    const int64_t weight_bytes = copies_.front().bytes();
    const Rotation rotation = plan_rotation(device().info(), weight_bytes);
    while (std::ssize(copies_) < rotation.turns) {
      copies_.emplace_back(device(), weight_bytes);
      device().copy(copies_.back().data(), copies_.front().data(), weight_bytes);
    }
    if (rotation.evicts) {
      std::vector<MemoryRange> ranges(copies_.size());
      std::transform(copies_.begin(), copies_.end(), ranges.begin(), std::mem_fn(&Array<uint8_t>::range));
      evict_before_samples(ranges);
    }
    outputs_ = Array<Bf16Bits>(device(), rotation.turns * outputs);

    Gemm gemm{format_, m_, n_, k_, input_values_.data(), nullptr, input_scale_.data(), weight_scale_.data()};
    for (const Array<uint8_t>& copy : copies_) gemm.tuning_weights.push_back(copy.data());
    std::vector<Launch> turns;
    for (const Array<uint8_t>& copy : copies_) {
      gemm.weights = copy.data();
      gemm.out = outputs_.data() + std::ssize(turns) * outputs;
      turns.push_back(device().prepare(gemm));
    }
    const bool compute_bound = m_ > kMostMemoryBoundTokens;
    // Such launches are long, so a sample needs few of them.
    const int launches =
        compute_bound ? (device().info().is_gpu() ? 8 * rotation.turns : 1) : rotation.launches_per_sample;
    arrange({weight_bytes + input_values_.bytes() + 2 * outputs, 2 * outputs * k_, launches,
             compute_bound ? Limit::kCompute : Limit::kMemory},
            std::move(turns), {outputs_.range()});
  }

  void describe(Record& record) const override {
    if (!device().info().is_gpu()) record.params.values["multiplied_in"] = "f32";
    if (device().info().is_gpu() && format_ == kFp8) record.params.values["fast_accumulation"] = false;
  }

 private:
  [[nodiscard]] Check compare() const override {
    const std::vector<Bf16Bits> outputs = outputs_.download();
    std::map<int64_t, std::vector<double>> tokens;
    for (const int64_t token : reference::sample_indices(m_, kSampledTokens, input_.source.key))
      tokens[token] = input_.row(token);

    Comparison comparison("fp64", format_ == kFp8 ? kFp8Bound : reference::kDotBound);
    for (const int64_t row : reference::sample_indices(n_, kSampledRows, weights_.source.key)) {
      const std::vector<double> weights = weights_.row(row);
      for (const auto& [token, input] : tokens) {
        const reference::Dot expected = reference::dot(weights, input);
        for (int64_t index = token * n_ + row; index < std::ssize(outputs); index += int64_t{m_} * n_) {
          comparison.add("element", token * n_ + row, bf16_to_float(outputs[index]), expected.value, expected.magnitude,
                         reference::kBf16Rounding * std::abs(expected.value));
        }
      }
    }
    require_finite(comparison, outputs);
    return comparison.result();
  }

  Format format_;
  int m_;
  int n_;
  int k_;
  Operand input_;
  Operand weights_;
  Array<uint8_t> input_values_;
  Array<float> input_scale_;
  Array<float> weight_scale_;
  std::vector<Array<uint8_t>> copies_;
  Array<Bf16Bits> outputs_;  // [turn][m][n]
};

}  // namespace

std::unique_ptr<Workload> gemm_workload(Format format, int m, int n, int k, const Bench& bench) {
  return std::make_unique<GemmWorkload>(format, m, n, k, bench);
}

}  // namespace rankbench
