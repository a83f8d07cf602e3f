#pragma once

#include "kernels/training/matmul.hpp"
#include "suites/runner/suite.hpp"

namespace rankbench {

constexpr std::array kPasses{"forward", "dgrad", "wgrad"};

/// What a pass adds to a case's name.
inline std::string pass_suffix(const std::string& pass) { return pass == kPasses.front() ? "" : "/" + pass; }

/// The GEMM, without memory, that a pass makes of M tokens and N x K weights. Scaled recipes take transposed copies of
/// what BF16 reads in place, since they have one layout only. E5M2 is for the left operand, the gradient in the
/// backward passes: no GPU multiplies it by itself.
Matmul matmul_of_pass(const Recipe& recipe, GemmShape shape, const std::string& pass);

inline GemmShape gemm_shape_in(const Params& params) {
  return {params.small_integer("m"), params.small_integer("n"), params.small_integer("k")};
}

struct MatmulJob {
  std::vector<Matmul> groups;  // without memory
  bool grouped = false;        // then the fastest schedule is chosen, and otherwise the fastest algorithm
  Limit limit = Limit::kCompute;
};

std::unique_ptr<Workload> matmul_workload(MatmulJob job, const Bench& bench);

}  // namespace rankbench
