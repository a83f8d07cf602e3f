// A few tokens times a weight matrix, in every format.
#include <fmt/format.h>

#include "suites/kernels/gemm_workload.hpp"
#include "suites/kernels/matvec_workload.hpp"

namespace rankbench {
namespace {

using Shapes = std::vector<MatrixShape>;

constexpr MatrixShape kSquare{2048, 2048};
constexpr MatrixShape kTall{8192, 2048};
constexpr MatrixShape kMlpUp{14336, 4096};  // Llama 3.1 8B's
constexpr MatrixShape kMlpDown{4096, 14336};
constexpr MatrixShape kHead{248320, 2048};
constexpr MatrixShape kExpert{5760, 2880};  // gpt-oss's gate and up
constexpr MatrixShape kFusedMlpUp{28672, 4096};

Case matvec_case(Format format, MatrixShape shape, int tokens, bool in_main_job) {
  return {.name = fmt::format("matvec/{}/{}x{}{}", format.name(), shape.rows, shape.cols,
                              tokens > 1 ? fmt::format("/t{}", tokens) : ""),
          .params = {{{"format", format.name()}, {"rows", shape.rows}, {"cols", shape.cols}, {"tokens", tokens}}},
          .in_main_job = in_main_job};
}

Shapes shapes_for_every_format(const Machine& machine) {
  Shapes shapes = machine.on_gpus ? Shapes{kSquare, kTall, kMlpUp, kMlpDown, kHead} : Shapes{kSquare, kTall};
  shapes.insert(shapes.end(), {{512, 2048}, {2048, 512}, {4096, 2048}});
  return shapes;
}

std::vector<Case> standard_cases(const Machine& machine) {
  std::vector<Case> cases;
  for (const MatrixShape shape : shapes_for_every_format(machine)) {
    const bool in_main_job = shape.cols == kTall.cols && (shape.rows == kTall.rows || shape.rows == kHead.rows);
    for (const Format format : Format::all()) cases.push_back(matvec_case(format, shape, 1, in_main_job));
  }
  cases.push_back(matvec_case(kF32, {256, 2048}, 1, false));
  cases.push_back(matvec_case(Format::of<Mxfp4>(), kExpert, 1, false));
  for (const MatrixShape shape : machine.on_gpus ? Shapes{kExpert, kFusedMlpUp} : Shapes{kExpert}) {
    for (const Format format : {kFp8, kBf16}) {
      cases.push_back(matvec_case(format, shape, 1, shape.rows == kExpert.rows));
      if (machine.on_gpus) cases.emplace_back(matvec_case(format, shape, 1, false)).provider = "cublaslt";
    }
  }
  for (const Format format : {Format::of<Q4K>(), kFp8}) {
    for (const int tokens : {8, 16})
      cases.push_back(matvec_case(format, machine.on_gpus ? kMlpUp : kSquare, tokens, false));
  }
  return cases;
}

/// A shape and a format that the user named together must fit; where one of them is ours, a misfit is left out.
std::vector<Case> chosen_cases(const KernelOptions& options, const Machine& machine) {
  const bool both_named = !options.shapes.empty() && !options.formats.empty();
  std::vector<Case> cases;
  for (const MatrixShape shape : options.shapes.empty() ? shapes_for_every_format(machine) : options.shapes) {
    for (const Format format : options.formats.empty() ? Format::all() : options.formats) {
      if (!both_named && shape.cols % format.block_cols() != 0) continue;
      for (const int tokens : options.tokens.empty() ? std::vector{1} : options.tokens) {
        cases.emplace_back(matvec_case(format, shape, tokens, true)).least_bytes =
            format.matrix_bytes(shape.rows, shape.cols);
      }
    }
  }
  return cases;
}

class MatvecSuite final : public Suite {
 public:
  [[nodiscard]] std::string name() const override { return "matvec"; }
  [[nodiscard]] std::string description() const override {
    return "tokens times a matrix: matvec/FORMAT/ROWSxCOLS[/tTOKENS]";
  }

  [[nodiscard]] std::vector<Case> cases(const RunOptions& options, const Machine& machine) const override {
    const KernelOptions& chosen = options.kernels;
    const bool standard = chosen.shapes.empty() && chosen.formats.empty() && chosen.tokens.empty();
    return standard ? standard_cases(machine) : chosen_cases(chosen, machine);
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& /*team*/) const override {
    const Format format = Format::named(item.params.text("format"));
    const MatrixShape shape{item.params.small_integer("rows"), item.params.small_integer("cols")};
    const int tokens = item.params.small_integer("tokens");
    if (item.provider == "cublaslt") return gemm_workload(format, tokens, shape.rows, shape.cols, bench);
    return matvec_workload(format, shape, tokens, bench);
  }
};

}  // namespace

std::unique_ptr<Suite> matvec_suite() { return std::make_unique<MatvecSuite>(); }

}  // namespace rankbench
