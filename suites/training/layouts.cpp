// Which of the four layouts the device's library accepts. Those that it does are checked and timed as any GEMM is.
#include <fmt/format.h>

#include "core/errors.hpp"
#include "kernels/dispatch.hpp"
#include "suites/kernels/gemm_workload.hpp"
#include "suites/training/choices.hpp"
#include "suites/training/matmul_workload.hpp"

namespace rankbench {
namespace {

/// The letters are cuBLASLt's, for column-major weights and then tokens: under TN both are contiguous along K.
Matmul matmul_of(const Params& params) {
  Matmul op = matmul_of_pass(Recipe::named(params.text("format")), gemm_shape_in(params), kPasses.front());
  op.right.transposed = params.text("layout").front() == 'N';
  op.left.transposed = params.text("layout").back() == 'T';
  return op;
}

class LayoutsSuite final : public PrecisionSuite {
 public:
  [[nodiscard]] std::string name() const override { return "layouts"; }
  [[nodiscard]] std::string description() const override {
    return "the GEMM layouts that cuBLASLt accepts: layouts/RECIPE/MxNxK/TN|NN|NT|TT";
  }

  [[nodiscard]] std::vector<Case> cases(const RunOptions& options, const Machine& machine) const override {
    std::vector<GemmShape> shapes = options.kernels.gemm_shapes;
    if (shapes.empty()) shapes = {machine.on_gpus ? GemmShape{1, 5760, 2880} : GemmShape{1, 576, 288}};
    std::vector<Case> cases;
    for (const auto [m, n, k] : shapes) {
      for (const Recipe& recipe : chosen_recipes(options.kernels)) {
        for (const char* layout : {"TN", "NN", "NT", "TT"}) {
          cases.push_back({.name = fmt::format("layouts/{}/{}x{}x{}/{}", recipe.name, m, n, k, layout),
                           .provider = gemm_provider(machine),
                           .params = {{{"format", recipe.name}, {"m", m}, {"n", n}, {"k", k}, {"layout", layout}}},
                           .wants_ceiling = m <= kMostMemoryBoundTokens,
                           .in_main_job = false});
        }
      }
    }
    return cases;
  }

  /// A skipped record has no metrics, so the library's answer goes with the parameters.
  void vet(std::vector<Case>& selected, const Bench& bench) const override {
    for (Case& item : selected) {
      try {
        const MatmulOffer offer = prepare_on(bench.device, MatmulQuery{matmul_of(item.params)});
        item.params.values["library_status"] = offer.status;
        item.params.values["algorithms"] = offer.algorithms;
      } catch (const std::runtime_error&) {
        continue;  // `build` asks again, where one rank's failure is shared with the others
      }
    }
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& /*team*/) const override {
    const Matmul op = matmul_of(item.params);
    const MatmulOffer offer = prepare_on(bench.device, MatmulQuery{op});
    if (offer.algorithms == 0) {
      throw Unsupported(fmt::format("cuBLASLt has no algorithm: status {} ({}){}{}", offer.status, offer.status_name,
                                    offer.obstacle.empty() ? "" : "; ", offer.obstacle));
    }
    return matmul_workload({.groups = {op}, .limit = item.wants_ceiling ? Limit::kMemory : Limit::kCompute}, bench);
  }
};

}  // namespace

std::unique_ptr<Suite> layouts_suite() { return std::make_unique<LayoutsSuite>(); }

}  // namespace rankbench
