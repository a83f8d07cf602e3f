#include <cublasLt.h>
#include <fmt/format.h>

#include <numeric>

#include "core/errors.hpp"
#include "core/units.hpp"
#include "kernels/device/cuda.hpp"
#include "kernels/gemm/cublaslt.hpp"

namespace rankbench::cuda {
namespace {

constexpr size_t kWorkspaceBytes = 32 * kMiB;  // NVIDIA's advice for Hopper and later

// FP4, and scales but for the whole tensor, came with 12.8 and 12.9.
#define RB_HAS_SCALE_MODES (CUBLAS_VER_MAJOR * 100 + CUBLAS_VER_MINOR >= 1209)

void check_lt(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  const std::string message = fmt::format("cuBLASLt, {}: {}", action, cublasLtGetStatusString(status));
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw OutOfMemory(message);
  throw DeviceError(message);
}

using Layout = std::shared_ptr<std::remove_pointer_t<cublasLtMatrixLayout_t>>;
using Description = std::shared_ptr<std::remove_pointer_t<cublasLtMatmulDesc_t>>;
using Preference = std::shared_ptr<std::remove_pointer_t<cublasLtMatmulPreference_t>>;

cudaDataType type_of(Element element) {
#if RB_HAS_SCALE_MODES
  if (element == Element::kE2m1) return CUDA_R_4F_E2M1;
#endif
  if (element == Element::kE4m3) return CUDA_R_8F_E4M3;
  if (element == Element::kE5m2) return CUDA_R_8F_E5M2;
  return element == Element::kBfloat ? CUDA_R_16BF : CUDA_R_32F;
}

ScaledTensor output_of(const Gemm& op) {
  if (op.wide_out != nullptr) return plain_tensor(op.wide_out, op.left.rows, op.right.rows);
  return plain_tensor(op.out, op.left.rows, op.right.rows);
}

Layout column_major(const ScaledTensor& tensor, int batch, int64_t stride) {
  const int length = tensor.line_length();
  cublasLtMatrixLayout_t raw = nullptr;
  check_lt(cublasLtMatrixLayoutCreate(&raw, type_of(tensor.recipe.element), length, tensor.lines(), length),
           "describing a matrix");
  Layout layout(raw, cublasLtMatrixLayoutDestroy);
  if (batch == 1) return layout;
  check_lt(cublasLtMatrixLayoutSetAttribute(raw, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch),
           "describing a batch");
  check_lt(cublasLtMatrixLayoutSetAttribute(raw, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride),
           "describing a batch");
  return layout;
}

/// Of every line, so that a plan also serves experts, whose rows start wherever the ones before them end.
uint32_t alignment_of(const ScaledTensor& tensor) {
  const int64_t line_bytes = int64_t{tensor.line_length()} * element_bits(tensor.recipe.element) / 8;
  return static_cast<uint32_t>(std::gcd(std::gcd<int64_t>(line_bytes, 256), reinterpret_cast<intptr_t>(tensor.codes)));
}

Description describe(const Gemm& op, const void* absent_scales) {
  cublasLtMatmulDesc_t raw = nullptr;
  check_lt(cublasLtMatmulDescCreate(&raw, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describing a GEMM");
  Description description(raw, cublasLtMatmulDescDestroy);
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto& value) {
    check_lt(cublasLtMatmulDescSetAttribute(raw, attribute, static_cast<const void*>(&value), sizeof value),
             "describing a GEMM");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, op.right.transposed ? CUBLAS_OP_N : CUBLAS_OP_T);
  set(CUBLASLT_MATMUL_DESC_TRANSB, op.left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  for (const bool is_a : {true, false}) {
    const ScaledTensor& operand = is_a ? op.right : op.left;
    const Scaling scaling = operand.recipe.scaling;
    if (scaling == Scaling::kNone) continue;
    const void* by_block = operand.scales != nullptr ? operand.scales : absent_scales;
    const void* scales = scaling == Scaling::kTensor ? operand.tensor_scale : by_block;
    set(is_a ? CUBLASLT_MATMUL_DESC_A_SCALE_POINTER : CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, scales);
#if RB_HAS_SCALE_MODES
    if (scaling == Scaling::kTensor) continue;
    int32_t mode = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F;
    if (scaling == Scaling::kBlock) mode = CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
    if (scaling == Scaling::kTile) mode = CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F;
    if (scaling == Scaling::kMx) mode = CUBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0;
    if (scaling == Scaling::kNv) mode = CUBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3;
    set(is_a ? CUBLASLT_MATMUL_DESC_A_SCALE_MODE : CUBLASLT_MATMUL_DESC_B_SCALE_MODE, mode);
#endif
  }
  return description;
}

Preference make_preference(const Gemm& op) {
  cublasLtMatmulPreference_t raw = nullptr;
  check_lt(cublasLtMatmulPreferenceCreate(&raw), "making a preference");
  Preference preference(raw, cublasLtMatmulPreferenceDestroy);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, const auto& value) {
    check_lt(cublasLtMatmulPreferenceSetAttribute(raw, attribute, &value, sizeof value), "setting a preference");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kWorkspaceBytes});
  // Other split-K schemes round partial sums to BF16.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(op.right));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(op.left));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(output_of(op)));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(output_of(op)));
  return preference;
}

/// NVFP4's second level, for which cuBLASLt has no place but alpha.
float outer_scale(const ScaledTensor& operand, const Lane& lane) {
  float scale = 1;
  if (operand.recipe.scaling != Scaling::kNv) return scale;
  check(cudaMemcpyAsync(&scale, operand.tensor_scale, sizeof scale, cudaMemcpyDefault, lane.stream()),
        "reading a scale");
  check(cudaStreamSynchronize(lane.stream()), "reading a scale");
  return scale;
}

}  // namespace

struct CublasLt::Plan {
  Layout right;
  Layout left;
  Layout out;
  cublasLtMatmulAlgo_t algorithm{};
};

Lane::Lane(std::function<cudaStream_t()> stream_of_launch)
    : stream(std::move(stream_of_launch)), workspace(allocate_device(kWorkspaceBytes)) {}

CublasLt::CublasLt(int compute_capability)
    : compute_capability_(compute_capability), stand_in_scales_(allocate_device(256)) {
  cublasLtHandle_t raw = nullptr;
  check_lt(cublasLtCreate(&raw), "starting");
  handle_ = {raw, cublasLtDestroy};
}

std::string CublasLt::version() {
  const size_t version = cublasLtGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

CublasLt::Key CublasLt::key_of(const Gemm& op, const Batch& batch) {
  const auto kind = [](const ScaledTensor& tensor) {
    return static_cast<int>(tensor.recipe.element) * 16 + static_cast<int>(tensor.recipe.scaling);
  };
  const ScaledTensor out = output_of(op);
  return {kind(op.left),
          op.left.transposed,
          alignment_of(op.left),
          kind(op.right),
          op.right.transposed,
          alignment_of(op.right),
          kind(out),
          op.addend != nullptr,
          alignment_of(out),
          out.rows,
          out.cols,
          op.left.cols,
          batch.count,
          batch.left_stride,
          batch.right_stride,
          batch.out_stride};
}

std::string CublasLt::obstacle(const Gemm& op) const {
  return obstacle_to_multiplying(op.left.recipe, compute_capability_, RB_HAS_SCALE_MODES);
}

CublasLt::Offer CublasLt::offer(const Gemm& op, const Batch& batch, int most) const {
  if (!RB_HAS_SCALE_MODES && op.left.padded_scale_bytes() > 0)
    return {{CUBLAS_STATUS_NOT_SUPPORTED, cublasLtGetStatusName(CUBLAS_STATUS_NOT_SUPPORTED)}};
  Plan plan{column_major(op.right, batch.count, batch.right_stride),
            column_major(op.left, batch.count, batch.left_stride),
            column_major(output_of(op), batch.count, batch.out_stride)};
  std::vector<cublasLtMatmulHeuristicResult_t> found(most);
  int count = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle_.get(), describe(op, stand_in_scales_.get()).get(), plan.right.get(), plan.left.get(), plan.out.get(),
      plan.out.get(), make_preference(op).get(), most, found.data(), &count);
  // It calls a scale mode or a pair of types that it lacks an invalid value.
  if (status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_INVALID_VALUE &&
      status != CUBLAS_STATUS_ARCH_MISMATCH)
    check_lt(status, "listing algorithms");
  Offer offer{{status, cublasLtGetStatusName(status), status == CUBLAS_STATUS_SUCCESS ? count : 0},
              status == CUBLAS_STATUS_INVALID_VALUE};
  for (int i = 0; i < offer.summary.algorithms; ++i) {
    plan.algorithm = found[i].algo;
    offer.plans.push_back(std::make_shared<const Plan>(plan));
  }
  return offer;
}

Launch CublasLt::launch(const Gemm& op, std::shared_ptr<const Plan> plan, const Lane& lane) const {
  return [handle = handle_, plan = std::move(plan), lane, description = describe(op, nullptr), right = op.right.codes,
          left = op.left.codes, out = output_of(op).codes, addend = op.addend,
          alpha = outer_scale(op.left, lane) * outer_scale(op.right, lane)] {
    const float beta = addend != nullptr ? 1 : 0;
    check_lt(cublasLtMatmul(handle.get(), description.get(), &alpha, right, plan->right.get(), left, plan->left.get(),
                            &beta, addend != nullptr ? static_cast<const void*>(addend) : out, plan->out.get(), out,
                            plan->out.get(), &plan->algorithm, lane.workspace.get(), kWorkspaceBytes, lane.stream()),
             "multiplying");
  };
}

}  // namespace rankbench::cuda
