#include "suites/kernels/gemm_workload.hpp"

#include <algorithm>

#include "kernels/health/repeatable_gemm.hpp"
#include "kernels/reference/reference.hpp"
#include "suites/runner/operands.hpp"
#include "suites/runner/replay.hpp"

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

/// The operands of one GEMM on a device, and the check of its products.
class Operands {
 public:
  Operands(Format format, int m, int n, int k, const Bench& bench)
      : format_(format),
        m_(m),
        n_(n),
        k_(k),
        input_(format_, random_values(bench.options.seed, "input", k_), k_),
        weights_(format_, random_weights(bench.options.seed, "weights", k_), k_),
        input_values_(input_.make(bench.device, m_)),
        weight_values_(weights_.make(bench.device, n_)),
        input_scale_(bench.device, std::vector{input_.scale}),
        weight_scale_(bench.device, std::vector{weights_.scale}) {}

  [[nodiscard]] const Array<uint8_t>& weights() const { return weight_values_; }
  [[nodiscard]] int64_t outputs() const { return int64_t{m_} * n_; }

  [[nodiscard]] Gemm into(Bf16Bits* out) const {
    return {format_, m_, n_, k_, input_values_.data(), weight_values_.data(), input_scale_.data(), weight_scale_.data(),
            out};
  }

  [[nodiscard]] Work work() const {
    return {weight_values_.bytes() + input_values_.bytes() + 2 * outputs(), 2 * outputs() * k_, 1,
            m_ > kMostMemoryBoundTokens ? Limit::kCompute : Limit::kMemory};
  }

  [[nodiscard]] std::vector<int64_t> sampled_rows() const {
    return reference::sample_indices(n_, kSampledRows, weights_.source.key);
  }

  /// `products` holds one or more, as [turn][m][n].
  [[nodiscard]] Check compare(const Array<Bf16Bits>& products) const {
    const std::vector<Bf16Bits> outputs = products.download();
    std::map<int64_t, std::vector<double>> tokens;
    for (const int64_t token : reference::sample_indices(m_, kSampledTokens, input_.source.key))
      tokens[token] = input_.row(token);

    Comparison comparison("fp64", format_ == kFp8 ? kFp8Bound : reference::kDotBound);
    for (const int64_t row : sampled_rows()) {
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

 private:
  Format format_;
  int m_;
  int n_;
  int k_;
  Operand input_;
  Operand weights_;
  Array<uint8_t> input_values_;
  Array<uint8_t> weight_values_;
  Array<float> input_scale_;
  Array<float> weight_scale_;
};

class GemmWorkload final : public Replay {
 public:
  GemmWorkload(Format format, int m, int n, int k, const Bench& bench)
      : Replay(bench.device), format_(format), operands_(format, m, n, k, bench), copies_{operands_.weights()} {
    const int64_t outputs = operands_.outputs();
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

    Gemm gemm = operands_.into(nullptr);
    for (const Array<uint8_t>& copy : copies_) gemm.tuning_weights.push_back(copy.data());
    std::vector<Launch> turns;
    for (const Array<uint8_t>& copy : copies_) {
      gemm.weights = copy.data();
      gemm.out = outputs_.data() + std::ssize(turns) * outputs;
      turns.push_back(device().prepare(gemm));
    }
    Work work = operands_.work();
    // Launches that compute limits are long, so a sample needs few of them.
    work.launches_per_sample = work.limit == Limit::kCompute ? (device().info().is_gpu() ? 8 * rotation.turns : 1)
                                                             : rotation.launches_per_sample;
    arrange(work, std::move(turns), {outputs_.range()});
  }

  void describe(Record& record) const override {
    if (!device().info().is_gpu()) record.params.values["multiplied_in"] = "f32";
    if (device().info().is_gpu() && format_ == kFp8) record.params.values["fast_accumulation"] = false;
  }

 private:
  [[nodiscard]] Check compare() const override { return operands_.compare(outputs_); }

  Format format_;
  Operands operands_;
  std::vector<Array<uint8_t>> copies_;
  Array<Bf16Bits> outputs_;  // [turn][m][n]
};

}  // namespace

std::unique_ptr<Workload> gemm_workload(Format format, int m, int n, int k, const Bench& bench) {
  return std::make_unique<GemmWorkload>(format, m, n, k, bench);
}

Computation repeatable_gemm(const Params& params, const Bench& bench) {
  const Operands operands(Format::named(params.text("format")), params.small_integer("m"), params.small_integer("n"),
                          params.small_integer("k"), bench);
  const Array<Bf16Bits> products(bench.device, operands.outputs());
  return {health::prepare_repeatable(bench.device, operands.into(products.data())), operands.work(), products.range(),
          [operands, products] { return operands.compare(products); },
          first_unsampled(operands.sampled_rows()) * int64_t{sizeof(Bf16Bits)}};
}

}  // namespace rankbench
