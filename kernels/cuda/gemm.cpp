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

struct GemmPlanner::Library {
  std::shared_ptr<cublasLtContext> handle;
  std::shared_ptr<void> workspace;
};

struct GemmPlanner::Plan {
  Layout weights;
  Layout input;
  Layout out;
  cublasLtMatmulAlgo_t algorithm{};
};

GemmPlanner::GemmPlanner(Gpu& gpu) : gpu_(gpu) {}

std::string GemmPlanner::library_version() {
  const size_t version = cublasLtGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

Launch GemmPlanner::prepare(const Gemm& op) { return prepare_among(op, kMostCandidates); }

Launch GemmPlanner::prepare_untuned(const Gemm& op) { return prepare_among(op, 1); }

Launch GemmPlanner::prepare_among(const Gemm& op, int most_candidates) {
  if (op.format == kFp8 && gpu_.limits().compute_capability < 89) {
    throw Unsupported("FP8 GEMM needs compute capability 8.9 or later");
  }
  if (!library_) {
    cublasLtHandle_t handle = nullptr;
    check(cublasLtCreate(&handle), "starting");
    library_ = std::make_shared<Library>(Library{{handle, cublasLtDestroy}, allocate_device(kWorkspaceBytes)});
  }
  std::shared_ptr<const Plan>& plan =
      plans_[{op.format == kFp8, op.wide_out != nullptr, op.m, op.n, op.k, most_candidates}];
  if (!plan) plan = choose_plan(op, most_candidates);
  return launch(op, plan);
}

Launch GemmPlanner::launch(const Gemm& op, const std::shared_ptr<const Plan>& plan) {
  return [&gpu = gpu_, library = library_, plan, description = describe(op), weights = op.weights, input = op.input,
          out = op.wide_out != nullptr ? static_cast<void*>(op.wide_out) : op.out] {
    const float one = 1;
    const float zero = 0;
    check(cublasLtMatmul(library->handle.get(), description.get(), &one, weights, plan->weights.get(), input,
                         plan->input.get(), &zero, out, plan->out.get(), out, plan->out.get(), &plan->algorithm,
                         library->workspace.get(), kWorkspaceBytes, gpu.stream()),
          "multiplying");
  };
}

std::shared_ptr<const GemmPlanner::Plan> GemmPlanner::choose_plan(const Gemm& op, int most_candidates) {
  const cudaDataType type = op.format == kFp8 ? CUDA_R_8F_E4M3 : CUDA_R_16BF;
  Plan plan{column_major(type, op.k, op.n), column_major(type, op.k, op.m),
            column_major(op.wide_out != nullptr ? CUDA_R_32F : CUDA_R_16BF, op.n, op.m)};
  std::vector<cublasLtMatmulHeuristicResult_t> offers(most_candidates);
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      library_->handle.get(), describe(op).get(), plan.weights.get(), plan.input.get(), plan.out.get(), plan.out.get(),
      make_preference(op).get(), most_candidates, offers.data(), &count);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "listing algorithms");
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || count == 0) {
    throw Unsupported(fmt::format("cuBLASLt has no {} algorithm for {}x{}x{}", op.format.name(), op.m, op.n, op.k));
  }
  offers.resize(count);
  plan.algorithm = offers.front().algo;
  if (most_candidates == 1) return std::make_shared<const Plan>(plan);

  struct Candidate {
    std::shared_ptr<const Plan> plan;
    Launch graph;
    std::vector<double> seconds;
  };
  std::vector<Candidate> candidates;
  for (const cublasLtMatmulHeuristicResult_t& offer : offers) {
    plan.algorithm = offer.algo;
    const auto offered = std::make_shared<const Plan>(plan);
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
