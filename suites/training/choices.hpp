// The recipes and shapes that the precision suites run. Model shapes are those of Transformer Engine's microbenchmarks.
#pragma once

#include "kernels/training/recipe.hpp"
#include "suites/runner/suite.hpp"

namespace rankbench {

/// The user's recipes, or else `usual`.
inline std::vector<Recipe> chosen_recipes(const KernelOptions& options,
                                          std::vector<Recipe> usual = {kRecipes.begin(), kRecipes.end()}) {
  if (!options.recipes.empty()) usual.clear();
  for (const std::string& name : options.recipes) usual.push_back(Recipe::named(name));
  return usual;
}

constexpr std::array kTrainingTokens{1024, 2048, 4096, 8192};

/// Tokens by hidden size, for casts and norms.
inline std::vector<MatrixShape> row_shapes(const KernelOptions& options, const Machine& machine) {
  if (!options.shapes.empty()) return options.shapes;
  if (!options.all_shapes) return {machine.on_gpus ? MatrixShape{8192, 8192} : MatrixShape{128, 2880}};
  std::vector<MatrixShape> shapes;
  for (const int tokens : kTrainingTokens) {
    for (const int hidden : {3584, 4096, 8192, 16384}) shapes.push_back({tokens, hidden});
  }
  return shapes;
}

inline const char* gemm_provider(const Machine& machine) { return machine.on_gpus ? "cublaslt" : "openblas"; }

/// A suite of these: outside the main job, and out of reach of a filter that does not name it.
class PrecisionSuite : public Suite {
 public:
  [[nodiscard]] bool must_be_named() const final { return true; }
};

}  // namespace rankbench
