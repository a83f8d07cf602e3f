#pragma once

#include <map>
#include <optional>

#include "kernels/cuda/cublaslt.hpp"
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

  /// On the GPU's own stream, unless a lane is given.
  Launch prepare(const Matmul& op, const Batch& batch = {}, const Lane* lane = nullptr);

  MatmulOffer offer(const Matmul& op);

  static std::string library_version() { return CublasLt::version(); }

 private:
  using Plan = std::shared_ptr<const CublasLt::Plan>;

  struct Choice {
    std::vector<Plan> candidates;
    Plan fastest;
  };

  const CublasLt& library();
  Choice& choice_for(const Matmul& op, const Batch& batch, int most_candidates);
  Plan fastest_plan(const Matmul& op, const Batch& batch, const std::vector<const void*>& tuning_weights);

  Gpu& gpu_;
  std::optional<CublasLt> library_;  // opened at first use, with the lane
  std::optional<Lane> lane_;
  std::map<std::pair<CublasLt::Key, int>, Choice> choices_;  // also by the most candidates
};

}  // namespace rankbench::cuda
