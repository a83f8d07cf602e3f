#include "suites/kernels/gemm_f32.hpp"

#include <fmt/format.h>

#include "core/errors.hpp"
#include "kernels/providers/providers.hpp"
#include "kernels/reference/reference.hpp"
#include "suites/kernels/gemm_workload.hpp"
#include "suites/runner/operands.hpp"
#include "suites/runner/replay.hpp"

namespace rankbench {
namespace {

constexpr int kSampledTokens = 48;
constexpr int kSampledRows = 96;

int64_t bytes_of(GemmShape shape) {
  const auto [m, n, k] = shape;
  return (int64_t{m} * k + int64_t{n} * k + int64_t{m} * n) * int64_t{sizeof(float)};
}

int64_t flops_of(GemmShape shape) { return int64_t{2} * shape.m * shape.n * shape.k; }

/// A product that takes near a millisecond is a sample by itself.
Rotation plan_turns(const DeviceInfo& device, GemmShape shape) {
  constexpr int64_t kSampleFlops = 1 << 25;
  Rotation rotation = plan_rotation(device, bytes_of(shape));
  if (!rotation.evicts && flops_of(shape) >= kSampleFlops) rotation.launches_per_sample = 1;
  return rotation;
}

/// Each turn has its own input, weights and output, so that all three are cold.
class F32GemmWorkload final : public Replay {
 public:
  F32GemmWorkload(GemmShape shape, const std::string& provider, const Bench& bench)
      : Replay(bench.device),
        shape_(shape),
        input_(random_values(bench.options.seed, "input", shape.k)),
        weights_(random_weights(bench.options.seed, "weights", shape.k)) {
    const auto [m, n, k] = shape;
    const Rotation rotation = plan_turns(device().info(), shape);
    inputs_ = copies_of(Matrix(device(), kF32, m, k, input_), rotation.turns);
    weight_copies_ = copies_of(Matrix(device(), kF32, n, k, weights_), rotation.turns);
    outputs_ = Array<float>(device(), int64_t{m} * n * rotation.turns);
    if (rotation.evicts) evict_before_samples(ranges_of(inputs_, ranges_of(weight_copies_, {outputs_.range()})));
    std::vector<Launch> turns(rotation.turns);
    for (int turn = 0; turn < rotation.turns; ++turn) {
      const cpu::F32Gemm gemm{m,
                              n,
                              k,
                              static_cast<const float*>(inputs_[turn].view().packed),
                              static_cast<const float*>(weight_copies_[turn].view().packed),
                              outputs_.data() + int64_t{m} * n * turn};
      turns[turn] = cpu::prepare(*device().cores(), gemm, provider);
    }
    arrange({bytes_of(shape), flops_of(shape), rotation.launches_per_sample,
             m > kMostMemoryBoundTokens ? Limit::kCompute : Limit::kMemory},
            std::move(turns), {outputs_.range()});
  }

 private:
  [[nodiscard]] Check compare() const override {
    const auto [m, n, k] = shape_;
    const std::vector<float> outputs = outputs_.download();
    std::map<int64_t, std::vector<double>> tokens;
    for (const int64_t token : reference::sample_indices(m, kSampledTokens, input_.key)) {
      tokens[token] = reference::matrix_row(kF32, input_, token, k);
    }
    Comparison comparison("fp64", reference::kDotBound);
    for (const int64_t row : reference::sample_indices(n, kSampledRows, weights_.key)) {
      const std::vector<double> weights = reference::matrix_row(kF32, weights_, row, k);
      for (const auto& [token, input] : tokens) {
        const reference::Dot expected = reference::dot(weights, input);
        for (int64_t index = token * n + row; index < std::ssize(outputs); index += int64_t{m} * n) {
          comparison.add("element", token * n + row, outputs[index], expected.value, expected.magnitude);
        }
      }
    }
    require_finite(comparison, outputs);
    return comparison.result();
  }

  GemmShape shape_;
  Synthetic input_;
  Synthetic weights_;
  std::vector<Matrix> inputs_;
  std::vector<Matrix> weight_copies_;
  Array<float> outputs_;  // [turn][m][n]
};

}  // namespace

std::vector<Case> f32_gemm_cases(const RunOptions& options) {
  const KernelOptions& chosen = options.kernels;
  for (const std::string& provider : chosen.providers) cpu::require_provider(provider);
  const std::vector<GemmShape> cubes{{256, 256, 256}, {512, 512, 512}, {1024, 1024, 1024}};
  std::vector<Case> cases;
  for (const GemmShape shape : chosen.gemm_shapes.empty() ? cubes : chosen.gemm_shapes) {
    for (const std::string& provider : chosen.providers.empty() ? cpu::linked_providers() : chosen.providers) {
      cases.push_back({.name = fmt::format("gemm/f32/{}x{}x{}", shape.m, shape.n, shape.k),
                       .provider = provider,
                       .params = {{{"format", "f32"}, {"m", shape.m}, {"n", shape.n}, {"k", shape.k}}},
                       .wants_ceiling = shape.m <= kMostMemoryBoundTokens,
                       .in_main_job = false,
                       .least_bytes = bytes_of(shape)});
    }
  }
  return cases;
}

std::unique_ptr<Workload> f32_gemm_workload(const Case& item, const Bench& bench) {
  if (bench.device.cores() == nullptr) throw Unsupported("f32 GEMM compares the libraries of a CPU");
  const Params& params = item.params;
  const GemmShape shape{params.small_integer("m"), params.small_integer("n"), params.small_integer("k")};
  return std::make_unique<F32GemmWorkload>(shape, item.provider, bench);
}

}  // namespace rankbench
