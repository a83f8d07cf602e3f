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

  /// With the library's first candidate, for shapes that are known only as they are launched.
  Launch prepare_untuned(const Gemm& op);

  /// The same for a caller that has only the stream of GPU `index`, which it gives anew at each launch.
  using Stream = std::function<cudaStream_t()>;
  static Launch prepare_untuned_on(const Gemm& op, int index, Stream stream);

  static std::string library_version();

 private:
  struct Library;
  struct Plan;
  using Shape = std::tuple<bool, bool, int, int, int, int>;  // FP8, f32 out, m, n, k, and the most candidates

  Launch prepare_among(const Gemm& op, int most_candidates);
  std::shared_ptr<const Plan> choose_plan(const Gemm& op, int most_candidates);
  Launch launch(const Gemm& op, const std::shared_ptr<const Plan>& plan);

  Gpu& gpu_;
  std::shared_ptr<Library> library_;  // opened at first use
  std::map<Shape, std::shared_ptr<const Plan>> plans_;
};

}  // namespace rankbench::cuda
