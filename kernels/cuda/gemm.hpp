#pragma once

#include <map>
#include <memory>
#include <tuple>

#include "kernels/cuda/gpu.hpp"
#include "kernels/operations.hpp"

namespace rankbench::cuda {

/// GEMM through cuBLASLt. The first time it meets a shape it times the library's candidates and keeps the fastest.
class GemmPlanner {
 public:
  explicit GemmPlanner(Gpu& gpu);

  Launch prepare(const Gemm& op);

  static std::string library_version();

 private:
  struct Library;
  struct Plan;
  using Shape = std::tuple<bool, int, int, int>;  // FP8, m, n, k

  std::shared_ptr<const Plan> choose_plan(const Gemm& op);
  Launch launch(const Gemm& op, const std::shared_ptr<const Plan>& plan);

  Gpu& gpu_;
  std::shared_ptr<Library> library_;  // opened at first use
  std::map<Shape, std::shared_ptr<const Plan>> plans_;
};

}  // namespace rankbench::cuda
