#include <fmt/format.h>

#include "core/errors.hpp"
#include "kernels/backends.hpp"
#include "kernels/cuda/gemm.hpp"
#include "kernels/cuda/prepare.hpp"
#include "kernels/cuda/projections.hpp"
#include "kernels/cuda/row_layout.hpp"
#include "kernels/formats/stripes.hpp"

namespace rankbench {
namespace {

using cuda::check;

cudaDeviceProp properties_of(int index) {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, index), "reading the GPU's properties");
  return properties;
}

/// As nvidia-smi prints it.
std::string uuid_text(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (int i = 0; i < 16; ++i) {
    const bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    text += fmt::format("{}{:02x}", starts_group ? "-" : "", static_cast<unsigned char>(uuid.bytes[i]));
  }
  return text;
}

std::string version_text(cudaError_t (*query)(int*)) {
  int version = 0;
  check(query(&version), "reading CUDA's version");
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

DeviceInfo describe_gpu(int index) {
  const cudaDeviceProp properties = properties_of(index);
  int memory_kilohertz = 0;
  check(cudaDeviceGetAttribute(&memory_kilohertz, cudaDevAttrMemoryClockRate, index), "reading the memory clock");
  return {.kind = "cuda",
          .name = properties.name,
          .uuid = uuid_text(properties.uuid),
          .index = index,
          .processors = properties.multiProcessorCount,
          .memory_bytes = static_cast<int64_t>(properties.totalGlobalMem),
          .cache_bytes = properties.l2CacheSize,
          .peak_bandwidth = 2 * 1e3 * memory_kilohertz * properties.memoryBusWidth / 8,  // two transfers a clock
          .details = {{"compute_capability", fmt::format("{}.{}", properties.major, properties.minor)},
                      {"cuda_driver", version_text(cudaDriverGetVersion)},
                      {"cuda_runtime", version_text(cudaRuntimeGetVersion)},
                      {"cublaslt", cuda::GemmPlanner::library_version()}}};
}

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int index)
      : gpu_(index),
        info_(describe_gpu(index)),
        gemm_(gpu_),
        clock_hz_(std::static_pointer_cast<double>(cuda::allocate_pinned(sizeof(double)))) {
    *clock_hz_ = 0;
  }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }

  [[nodiscard]] int64_t free_bytes() const override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "reading the GPU's free memory");
    return static_cast<int64_t>(free);
  }

  std::shared_ptr<void> allocate(int64_t bytes, MemoryKind kind) override {
    return kind == MemoryKind::kDevice ? cuda::allocate_device(bytes) : cuda::allocate_pinned(bytes);
  }

  void copy(void* to, const void* from, int64_t bytes) override {
    cuda::prepare(gpu_, Transfer{from, to, bytes})();
    synchronize();
  }

  void fill(void* to, uint8_t byte, int64_t bytes) override {
    check(cudaMemsetAsync(to, byte, bytes, gpu_.stream()), "filling memory");
    synchronize();
  }

  [[nodiscard]] int64_t packed_bytes(Format format, int64_t rows, int cols) const override {
    return format.visit([&]<class F>(F) { return StripeLayout::of<F>(rows, cols).bytes(); });
  }

  [[nodiscard]] int64_t weight_row_bytes(Format format, int cols) const override {
    return cuda::RowLayout::of(format, cols).bytes;
  }

  Launch prepare(const Operation& operation) override {
    return std::visit([this](const auto& op) { return prepare_one(op); }, operation);
  }

  Launch record(std::vector<Launch> launches) override { return gpu_.record(launches); }

  void* lend_stream() override { return gpu_.stream(); }

  std::vector<double> time(int count, const Launch& untimed, const Launch& timed) override {
    return gpu_.time(count, untimed, timed, cuda::prepare_clock_reading(gpu_, clock_hz_.get()));
  }

  void synchronize() override { gpu_.synchronize(); }

  [[nodiscard]] std::optional<double> clock_hz() const override {
    return *clock_hz_ > 0 ? std::optional(*clock_hz_) : std::nullopt;
  }

 private:
  Launch prepare_one(const Gemm& op) { return gemm_.prepare(op); }
  Launch prepare_one(const Project& op) { return cuda::prepare(gpu_, gemm_, op); }
  Launch prepare_one(const FeedForward& op) { return cuda::prepare(gpu_, gemm_, op); }

  template <class Op>
  Launch prepare_one(const Op& op) {
    return cuda::prepare(gpu_, op);
  }

  cuda::Gpu gpu_;
  DeviceInfo info_;
  cuda::GemmPlanner gemm_;
  std::shared_ptr<double> clock_hz_;  // pinned, written by the GPU
};

std::string explain_missing_gpus(cudaError_t status) {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) return "no NVIDIA driver is installed";
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver supports CUDA {}, and this rankbench was built with {}",
                       version_text(cudaDriverGetVersion),
                       fmt::format("{}.{}", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10));
  }
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return fmt::format("CUDA says: {}{}", cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status),
                     visible != nullptr ? fmt::format(" (CUDA_VISIBLE_DEVICES is '{}')", visible) : "");
}

}  // namespace

GpuSurvey survey_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status != cudaSuccess || count == 0) return {.why_none = explain_missing_gpus(status)};
  GpuSurvey survey;
  for (int index = 0; index < count; ++index) survey.uuids.push_back(uuid_text(properties_of(index).uuid));
  return survey;
}

std::unique_ptr<Device> open_gpu(int index) { return std::make_unique<CudaDevice>(index); }

}  // namespace rankbench
