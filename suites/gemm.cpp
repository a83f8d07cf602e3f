// M tokens times N x K weights in FP8 or BF16, with BF16 output, through the device's BLAS.
#include <fmt/format.h>

#include "suites/gemm_workload.hpp"

namespace rankbench {
namespace {

class GemmSuite final : public Suite {
 public:
  [[nodiscard]] std::string name() const override { return "gemm"; }
  [[nodiscard]] std::string description() const override { return "cuBLASLt, or OpenBLAS on a CPU: gemm/FORMAT/MxNxK"; }

  [[nodiscard]] std::vector<Case> cases(const RunOptions& /*options*/, const Machine& machine) const override {
    using Shapes = std::vector<std::array<int, 3>>;
    const Shapes shapes = machine.on_gpus ? Shapes{{1, 5760, 2880}, {8, 5760, 2880}, {8192, 8192, 8192}}
                                          : Shapes{{1, 5760, 2880}, {64, 4096, 2048}};
    std::vector<Case> cases;
    for (const auto& [m, n, k] : shapes) {
      for (const Format format : {kFp8, kBf16}) {
        cases.push_back({.name = fmt::format("gemm/{}/{}x{}x{}", format.name(), m, n, k),
                         .provider = machine.on_gpus ? "cublaslt" : "openblas",
                         .params = {{{"format", format.name()}, {"m", m}, {"n", n}, {"k", k}}},
                         .wants_ceiling = m <= kMostMemoryBoundTokens});
      }
    }
    return cases;
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& /*team*/) const override {
    const Params& params = item.params;
    return gemm_workload(Format::named(params.text("format")), params.small_integer("m"), params.small_integer("n"),
                         params.small_integer("k"), bench);
  }
};

}  // namespace

std::unique_ptr<Suite> gemm_suite() { return std::make_unique<GemmSuite>(); }

}  // namespace rankbench
