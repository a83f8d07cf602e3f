// One token times a weight matrix, in every format, with f32 activations.
#include <fmt/core.h>

#include "kernels/reference/reference.hpp"
#include "suites/operands.hpp"
#include "suites/replay.hpp"
#include "suites/suite.hpp"

namespace rankbench {
namespace {

constexpr int kSampledRows = 1024;

class MatvecWorkload final : public Replay {
 public:
  MatvecWorkload(const Params& params, const Bench& bench)
      : Replay(bench.device),
        format_(Format::named(params.text("format"))),
        rows_(params.integer("rows")),
        cols_(params.small_integer("cols")),
        weights_(random_weights(bench.options.seed, "weights", cols_)),
        input_(synthetic_array<float>(device(), kF32, random_values(bench.options.seed, "input", cols_), 1, cols_)) {
    const int64_t bytes = format_.matrix_bytes(rows_, cols_);
    const Rotation rotation = plan_rotation(device().info(), bytes);
    copies_ = copies_of(Matrix(device(), format_, rows_, cols_, weights_), rotation.turns);
    outputs_ = Array<float>(device(), rotation.turns * rows_);
    std::vector<Launch> turns;
    for (const Matrix& copy : copies_) {
      float* output = outputs_.data() + std::ssize(turns) * rows_;
      turns.push_back(device().prepare(Matvec{{copy.view()}, {.values = input_.data()}, {.values = output}}));
    }
    arrange({bytes, 2 * rows_ * cols_, rotation.launches_per_sample}, std::move(turns), {outputs_.range()});
  }

 private:
  [[nodiscard]] Check compare() const override {
    const std::vector<double> input = widen(input_.download());
    const std::vector<double> outputs = widen(outputs_.download());
    Comparison comparison("fp64", reference::kDotBound);
    for (const int64_t row : reference::sample_indices(rows_, kSampledRows, weights_.key)) {
      const reference::Dot expected = reference::dot(reference::matrix_row(format_, weights_, row, cols_), input);
      for (int64_t index = row; index < std::ssize(outputs); index += rows_) {
        comparison.add("row", row, outputs[index], expected.value, expected.magnitude);
      }
    }
    require_finite(comparison, outputs);
    return comparison.result();
  }

  Format format_;
  int64_t rows_;
  int cols_;
  Synthetic weights_;
  Array<float> input_;
  std::vector<Matrix> copies_;
  Array<float> outputs_;  // [turn][row]
};

Case matvec_case(Format format, int64_t rows, int64_t cols) {
  return {.name = fmt::format("matvec/{}/{}x{}", format.name(), rows, cols),
          .params = {{{"format", format.name()}, {"rows", rows}, {"cols", cols}, {"tokens", 1}}}};
}

class MatvecSuite final : public Suite {
 public:
  [[nodiscard]] std::string name() const override { return "matvec"; }
  [[nodiscard]] std::string description() const override { return "one token times a matrix: matvec/FORMAT/ROWSxCOLS"; }

  [[nodiscard]] std::vector<Case> cases(const RunOptions& /*options*/, const Machine& machine) const override {
    std::vector<Case> cases;
    const auto in_every_format = [&](int64_t rows, int64_t cols) {
      for (const Format format : Format::all()) cases.push_back(matvec_case(format, rows, cols));
    };
    in_every_format(2048, 2048);
    in_every_format(8192, 2048);
    if (!machine.on_gpus) return cases;
    in_every_format(248320, 2048);  // a language model's head
    for (const Format format : {kFp8, kBf16}) cases.push_back(matvec_case(format, 5760, 2880));  // a gpt-oss expert
    return cases;
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& /*team*/) const override {
    return std::make_unique<MatvecWorkload>(item.params, bench);
  }
};

}  // namespace

std::unique_ptr<Suite> matvec_suite() { return std::make_unique<MatvecSuite>(); }

}  // namespace rankbench
