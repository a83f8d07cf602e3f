// The weights are cuBLASLt's A and the tokens its N, in the TN layout: the only one that FP8 has, and one where a
// single token breaks no alignment rule.
#include "kernels/cuda/gemm.hpp"

#include <cublasLt.h>
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/errors.hpp"
#include "core/statistics.hpp"
#include "core/units.hpp"

namespace rankbench::cuda {
namespace {

constexpr size_t kWorkspaceBytes = 32 * kMiB;  // NVIDIA's advice for Hopper and later
constexpr int kMostCandidates = 16;
constexpr int kTuningRounds = 7;

void check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message = fmt::format("cuBLASLt, {}: {}", action, cublasLtGetStatusString(status));
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory(message);
  throw DeviceError(message);
}

void require_support(const Gemm& op, int compute_capability) {
  if (op.format == kFp8 && compute_capability < 89) throw Unsupported("FP8 GEMM needs compute capability 8.9 or later");
}

using Layout = std::shared_ptr<std::remove_pointer_t<cublasLtMatrixLayout_t>>;
using Description = std::shared_ptr<std::remove_pointer_t<cublasLtMatmulDesc_t>>;
using Preference = std::shared_ptr<std::remove_pointer_t<cublasLtMatmulPreference_t>>;

Layout column_major(cudaDataType type, int rows, int cols) {
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout, type, rows, cols, rows), "describing a matrix");
  return {layout, cublasLtMatrixLayoutDestroy};
}

Description describe(const Gemm& op) {
  cublasLtMatmulDesc_t raw = nullptr;
  check(cublasLtMatmulDescCreate(&raw, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describing a GEMM");
  Description description(raw, cublasLtMatmulDescDestroy);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto& value) {
    check(cublasLtMatmulDescSetAttribute(raw, attribute, &value, sizeof value), "describing a GEMM");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  if (op.format == kFp8) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, op.weight_scale);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, op.input_scale);
  }
  return description;
}

Preference make_preference(const Gemm& op) {
  cublasLtMatmulPreference_t raw = nullptr;
  check(cublasLtMatmulPreferenceCreate(&raw), "making a preference");
  Preference preference(raw, cublasLtMatmulPreferenceDestroy);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, const auto& value) {
    check(cublasLtMatmulPreferenceSetAttribute(raw, attribute, &value, sizeof value), "setting a preference");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
  // Other split-K schemes round partial sums to BF16.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  // An expert's rows start wherever the ones before them end.
  const auto alignment = [](int64_t row_bytes) { return static_cast<uint32_t>(std::gcd<int64_t>(row_bytes, 256)); };
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment(op.format.row_bytes(op.k)));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment(op.format.row_bytes(op.k)));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment(kBf16.row_bytes(op.n)));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment(kBf16.row_bytes(op.n)));
  return preference;
}

}  // namespace

struct GemmPlanner::Plan {
  Layout weights;
  Layout input;
  Layout out;
  cublasLtMatmulAlgo_t algorithm{};
};

struct GemmPlanner::Library : std::enable_shared_from_this<Library> {
  std::shared_ptr<cublasLtContext> handle;
  std::shared_ptr<void> workspace = allocate_device(kWorkspaceBytes);

  Library() {
    cublasLtHandle_t raw = nullptr;
    check(cublasLtCreate(&raw), "starting");
    handle = {raw, cublasLtDestroy};
  }

  /// At least one, in the heuristic's order.
  [[nodiscard]] std::vector<std::shared_ptr<const Plan>> offer(const Gemm& op, int most) const {
    const cudaDataType type = op.format == kFp8 ? CUDA_R_8F_E4M3 : CUDA_R_16BF;
    Plan plan{column_major(type, op.k, op.n), column_major(type, op.k, op.m),
              column_major(op.wide_out != nullptr ? CUDA_R_32F : CUDA_R_16BF, op.n, op.m)};
    std::vector<cublasLtMatmulHeuristicResult_t> offers(most);
    int count = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle.get(), describe(op).get(), plan.weights.get(), plan.input.get(), plan.out.get(), plan.out.get(),
        make_preference(op).get(), most, offers.data(), &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "listing algorithms");
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || count == 0) {
      throw Unsupported(fmt::format("cuBLASLt has no {} algorithm for {}x{}x{}", op.format.name(), op.m, op.n, op.k));
    }
    std::vector<std::shared_ptr<const Plan>> plans;
    for (int i = 0; i < count; ++i) {
      plan.algorithm = offers[i].algo;
      plans.push_back(std::make_shared<const Plan>(plan));
    }
    return plans;
  }

  [[nodiscard]] Launch launch(const Gemm& op, const std::shared_ptr<const Plan>& plan, Stream stream) const {
    return [library = shared_from_this(), plan, stream = std::move(stream), description = describe(op),
            weights = op.weights, input = op.input,
            out = op.wide_out != nullptr ? static_cast<void*>(op.wide_out) : op.out] {
      const float one = 1;
      const float zero = 0;
      check(cublasLtMatmul(library->handle.get(), description.get(), &one, weights, plan->weights.get(), input,
                           plan->input.get(), &zero, out, plan->out.get(), out, plan->out.get(), &plan->algorithm,
                           library->workspace.get(), kWorkspaceBytes, stream()),
            "multiplying");
    };
  }
};

GemmPlanner::GemmPlanner(Gpu& gpu) : gpu_(gpu) {}

std::string GemmPlanner::library_version() {
  const size_t version = cublasLtGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

Launch GemmPlanner::prepare(const Gemm& op) { return prepare_among(op, kMostCandidates); }

Launch GemmPlanner::prepare_untuned(const Gemm& op) { return prepare_among(op, 1); }

Launch GemmPlanner::prepare_untuned_on(const Gemm& op, int index, Stream stream) {
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, index), "reading the GPU's properties");
  require_support(op, properties.major * 10 + properties.minor);
  const auto library = std::make_shared<Library>();
  return library->launch(op, library->offer(op, 1).front(), std::move(stream));
}

Launch GemmPlanner::prepare_among(const Gemm& op, int most_candidates) {
  require_support(op, gpu_.limits().compute_capability);
  if (!library_) library_ = std::make_shared<Library>();
  std::shared_ptr<const Plan>& plan =
      plans_[{op.format == kFp8, op.wide_out != nullptr, op.m, op.n, op.k, most_candidates}];
  if (!plan) plan = choose_plan(op, most_candidates);
  return launch(op, plan);
}

Launch GemmPlanner::launch(const Gemm& op, const std::shared_ptr<const Plan>& plan) {
  return library_->launch(op, plan, [&gpu = gpu_] { return gpu.stream(); });
}

std::shared_ptr<const GemmPlanner::Plan> GemmPlanner::choose_plan(const Gemm& op, int most_candidates) {
  const std::vector<std::shared_ptr<const Plan>> offers = library_->offer(op, most_candidates);
  if (most_candidates == 1) return offers.front();

  struct Candidate {
    std::shared_ptr<const Plan> plan;
    Launch graph;
    std::vector<double> seconds;
  };
  std::vector<Candidate> candidates;
  for (const std::shared_ptr<const Plan>& offered : offers) {
    std::vector<Launch> launches;
    Gemm rotated = op;
    for (const void* weights : op.tuning_weights.empty() ? std::vector{op.weights} : op.tuning_weights) {
      rotated.weights = weights;
      launches.push_back(launch(rotated, offered));
    }
    launches.front()();  // loads the kernel, which cannot happen while a graph is recorded
    candidates.push_back({offered, gpu_.record(launches), {}});
  }
  // In turns, so that a clock that falls under load slows every candidate alike.
  for (int round = 0; round < kTuningRounds; ++round) {
    for (Candidate& candidate : candidates) candidate.seconds.push_back(gpu_.time(2, {}, candidate.graph).back());
  }
  const auto faster = [](const Candidate& a, const Candidate& b) { return median(a.seconds) < median(b.seconds); };
  return std::min_element(candidates.begin(), candidates.end(), faster)->plan;
}

}  // namespace rankbench::cuda
