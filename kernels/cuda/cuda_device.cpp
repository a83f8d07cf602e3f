#include "core/statistics.hpp"
#include "kernels/backends.hpp"
#include "kernels/cuda/gemm.hpp"
#include "kernels/cuda/gpu_facts.hpp"
#include "kernels/cuda/prepare.hpp"
#include "kernels/cuda/projections.hpp"
#include "kernels/cuda/row_layout.hpp"
#include "kernels/formats/stripes.hpp"

namespace rankbench {
namespace {

using cuda::check;

constexpr int64_t kClockBytes = sizeof(cuda::ClockReading) * 2 * cuda::kClockedSms;

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int index)
      : gpu_(index),
        info_(cuda::describe_gpu(index)),
        clocks_(std::static_pointer_cast<cuda::ClockReading>(gpu_.allocate_filled(kClockBytes, 0))) {}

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

  cuda::Gpu* gpu() override { return &gpu_; }

  Launch record(std::vector<Launch> launches) override { return gpu_.record(launches); }

  void bind_thread() const override { cudaSetDevice(info_.index); }

  void* lend_stream() override { return gpu_.stream(); }

  std::vector<double> time(int count, const Launch& untimed, const Launch& timed) override {
    check(cudaMemsetAsync(clocks_.get(), 0, kClockBytes, gpu_.stream()), "filling memory");
    return gpu_.time(count, untimed, timed, cuda::prepare_clock_reading(gpu_, clocks_.get()),
                     cuda::prepare_clock_reading(gpu_, clocks_.get() + cuda::kClockedSms));
  }

  void synchronize() override { gpu_.synchronize(); }

  [[nodiscard]] bool has_queued_work() const override { return gpu_.has_queued_work(); }

  [[nodiscard]] std::optional<double> clock_hz() const override {
    std::vector<cuda::ClockReading> readings(2 * size_t{cuda::kClockedSms});
    check(cudaMemcpy(readings.data(), clocks_.get(), kClockBytes, cudaMemcpyDeviceToHost), "reading the clocks");
    std::vector<double> rates;
    for (int sm = 0; sm < cuda::kClockedSms; ++sm) {
      const cuda::ClockReading& first = readings[sm];
      const cuda::ClockReading& last = readings[cuda::kClockedSms + sm];
      if (first.is_taken == 0 || last.is_taken == 0) continue;
      rates.push_back(1e9 * static_cast<double>(last.cycles - first.cycles) /
                      static_cast<double>(last.nanoseconds - first.nanoseconds));
    }
    return rates.empty() ? std::nullopt : std::optional(median(rates));
  }

 private:
  Launch prepare_one(const Gemm& op) { return gpu_.gemm().prepare(op); }
  Launch prepare_one(const Project& op) { return cuda::prepare(gpu_, gpu_.gemm(), op); }
  Launch prepare_one(const FeedForward& op) { return cuda::prepare(gpu_, gpu_.gemm(), op); }

  template <class Op>
  Launch prepare_one(const Op& op) {
    return cuda::prepare(gpu_, op);
  }

  cuda::Gpu gpu_;
  DeviceInfo info_;
  std::shared_ptr<cuda::ClockReading> clocks_;  // those before the last samples, then those after
};

}  // namespace

std::unique_ptr<Device> open_gpu(int index) { return std::make_unique<CudaDevice>(index); }

}  // namespace rankbench
