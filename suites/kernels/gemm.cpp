// M tokens times N x K weights in every recipe, forward and backward, through the device's BLAS.
#include <fmt/format.h>

#include "core/errors.hpp"
#include "suites/kernels/gemm_f32.hpp"
#include "suites/kernels/gemm_workload.hpp"
#include "suites/training/choices.hpp"
#include "suites/training/matmul_workload.hpp"

namespace rankbench {
namespace {

using Shapes = std::vector<GemmShape>;

/// The weights of QKV, attention's output, gate and up, and down, on one of `degree` GPUs. Heads are 128 wide.
std::array<MatrixShape, 4> layer_shapes(int hidden, int ffn, int heads, int kv_heads, int degree) {
  return {{{(heads + 2 * kv_heads) * 128 / degree, hidden},
           {hidden, heads * 128 / degree},
           {2 * ffn / degree, hidden},
           {hidden, ffn / degree}}};
}

Shapes every_model_shape() {
  const std::array models{layer_shapes(4096, 14336, 32, 8, 1),    // Llama 3.1 8B
                          layer_shapes(4096, 14336, 32, 8, 8),    // the same at TP8
                          layer_shapes(8192, 28672, 64, 8, 8),    // 70B
                          layer_shapes(16384, 53248, 128, 8, 8),  // 405B
                          layer_shapes(3584, 18944, 28, 4, 1),    // Qwen2.5 7B
                          layer_shapes(8192, 29568, 64, 8, 8)};   // 72B
  Shapes shapes;
  for (const auto& layer : models) {
    for (const MatrixShape weights : layer) {
      for (const int tokens : kTrainingTokens) shapes.push_back({tokens, weights.rows, weights.cols});
    }
  }
  return shapes;
}

/// Without a pass it is one of the main job's, whose weights alone rotate, as in inference.
Case gemm_case(const Recipe& recipe, GemmShape shape, const Machine& machine, const char* pass = nullptr) {
  const auto [m, n, k] = shape;
  Case item{.name = fmt::format("gemm/{}/{}x{}x{}{}", recipe.name, m, n, k, pass != nullptr ? pass_suffix(pass) : ""),
            .provider = gemm_provider(machine),
            .params = {{{"format", recipe.name}, {"m", m}, {"n", n}, {"k", k}}},
            .wants_ceiling = m <= kMostMemoryBoundTokens,
            .in_main_job = pass == nullptr};
  if (pass != nullptr) item.params.values["pass"] = pass;
  return item;
}

std::vector<Case> recipe_cases(const KernelOptions& options, const Machine& machine) {
  std::vector<Case> cases;
  const bool is_standard = options.gemm_shapes.empty() && options.recipes.empty();
  if (is_standard) {
    for (const GemmShape shape : machine.on_gpus ? Shapes{{1, 5760, 2880}, {8, 5760, 2880}, {8192, 8192, 8192}}
                                                 : Shapes{{1, 5760, 2880}, {64, 4096, 2048}}) {
      for (const Recipe& recipe : {kPlainFp8, kPlainBf16}) cases.push_back(gemm_case(recipe, shape, machine));
    }
  }
  Shapes shapes = options.gemm_shapes;
  if (shapes.empty() && options.all_shapes) shapes = every_model_shape();
  const bool is_selection = shapes.empty();
  if (is_selection) shapes = {machine.on_gpus ? GemmShape{4096, 6144, 4096} : GemmShape{96, 336, 272}};
  for (const GemmShape shape : shapes) {
    for (const Recipe& recipe : chosen_recipes(options)) {
      for (const char* pass : kPasses)
        cases.emplace_back(gemm_case(recipe, shape, machine, pass)).in_main_job = !is_standard;
    }
  }
  if (!is_selection || !machine.on_gpus) return cases;
  // The widest, the deepest, the smallest, and one that ends within a block.
  for (const GemmShape shape :
       Shapes{{4096, 28672, 4096}, {4096, 4096, 14336}, {1024, 768, 4096}, {2048, 8192, 3696}}) {
    for (const Recipe& recipe : chosen_recipes(options, {kPlainBf16, kPlainFp8}))
      cases.push_back(gemm_case(recipe, shape, machine, kPasses.front()));
  }
  return cases;
}

std::vector<Case> f32_cases(const RunOptions& options, const Machine& machine) {
  if (!machine.on_gpus) return f32_gemm_cases(options);
  if (!options.kernels.providers.empty()) throw UsageError("--providers chooses among CPU libraries; add --device cpu");
  Shapes shapes = options.kernels.gemm_shapes;
  if (shapes.empty()) shapes = {{256, 256, 256}, {512, 512, 512}, {1024, 1024, 1024}};
  std::vector<Case> cases;
  for (const GemmShape shape : shapes) cases.push_back(gemm_case(kPlainF32, shape, machine, kPasses.front()));
  return cases;
}

class GemmSuite final : public Suite {
 public:
  [[nodiscard]] std::string name() const override { return "gemm"; }
  [[nodiscard]] std::string description() const override {
    return "cuBLASLt, or a CPU's libraries: gemm/RECIPE/MxNxK[/dgrad|/wgrad]";
  }

  /// Naming only recipes leaves out f32, and naming only providers leaves out the rest.
  [[nodiscard]] std::vector<Case> cases(const RunOptions& options, const Machine& machine) const override {
    const bool names_recipes = !options.kernels.recipes.empty();
    const bool names_providers = !options.kernels.providers.empty();
    std::vector<Case> cases;
    if (names_recipes || !names_providers) cases = recipe_cases(options.kernels, machine);
    if (names_recipes && !names_providers) return cases;
    for (Case& item : f32_cases(options, machine)) cases.emplace_back(std::move(item)).in_main_job = names_providers;
    return cases;
  }

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& /*team*/) const override {
    const std::string format = item.params.text("format");
    const std::string pass = item.params.text("pass");
    const GemmShape shape = gemm_shape_in(item.params);
    const bool is_f32 = format == kPlainF32.name;
    if (is_f32 && !bench.machine.on_gpus) return f32_gemm_workload(item, bench);
    if (pass.empty()) return gemm_workload(Format::named(format), shape.m, shape.n, shape.k, bench);
    return matmul_workload({.groups = {matmul_of_pass(is_f32 ? kPlainF32 : Recipe::named(format), shape, pass)},
                            .limit = item.wants_ceiling ? Limit::kMemory : Limit::kCompute},
                           bench);
  }
};

}  // namespace

std::unique_ptr<Suite> gemm_suite() { return std::make_unique<GemmSuite>(); }

}  // namespace rankbench
