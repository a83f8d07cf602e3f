#include "kernels/device/cuda.hpp"

#include <fmt/format.h>
#include <nvtx3/nvToolsExt.h>

#include "core/errors.hpp"
#include "core/statistics.hpp"
#include "core/units.hpp"
#include "kernels/gemm/gemm.hpp"
#include "kernels/memory/memory.hpp"

namespace rankbench::cuda {
namespace {

using Event = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;
using Graph = std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)>;

constexpr int64_t kClockBytes = sizeof(ClockReading) * 2 * kClockedSms;

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "creating an event");
  return {event, cudaEventDestroy};
}

int attribute(cudaDeviceAttr which, int index) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, index), "reading the GPU's limits");
  return value;
}

Graph capture(cudaStream_t stream, const std::vector<Launch>& launches) {
  // Thread-local, since NCCL's threads make CUDA calls of their own meanwhile.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "starting a graph");
  cudaGraph_t graph = nullptr;
  try {
    for (const Launch& launch : launches) launch();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    cudaGetLastError();
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "ending a graph");
  return {graph, cudaGraphDestroy};
}

}  // namespace

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that a later call is not blamed for this one
  const std::string message = fmt::format("{}: {} ({})", action, cudaGetErrorString(status), cudaGetErrorName(status));
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(message);
  if (status == cudaErrorNoKernelImageForDevice) {
    throw DeviceError(message + "; build on this machine, or name its GPU in CMAKE_CUDA_ARCHITECTURES");
  }
  throw DeviceError(message);
}

std::shared_ptr<void> allocate_device(int64_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), fmt::format("allocating {} on the GPU", format_bytes(bytes)).c_str());
  return {memory, cudaFree};
}

Gpu::Gpu(int index, Kernels kernels) : allows_wgmma_(kernels == Kernels::kFastest) {
  check(cudaSetDevice(index), "selecting the GPU");
  limits_ = {
      attribute(cudaDevAttrMultiProcessorCount, index), attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor, index),
      attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index), attribute(cudaDevAttrL2CacheSize, index),
      attribute(cudaDevAttrComputeCapabilityMajor, index) * 10 + attribute(cudaDevAttrComputeCapabilityMinor, index)};
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  stream_ = {stream, cudaStreamDestroy};
  info_ = describe_gpu(index);
  clocks_ = std::static_pointer_cast<ClockReading>(allocate_filled(kClockBytes, 0));
}

int64_t Gpu::free_bytes() const {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "reading the GPU's free memory");
  return static_cast<int64_t>(free);
}

std::shared_ptr<void> Gpu::allocate(int64_t bytes, MemoryKind kind) {
  if (kind == MemoryKind::kDevice) return allocate_device(bytes);
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), fmt::format("pinning {} of host memory", format_bytes(bytes)).c_str());
  return {memory, cudaFreeHost};
}

void Gpu::copy(void* to, const void* from, int64_t bytes) { run(Transfer{from, to, bytes}); }

void Gpu::fill(void* to, uint8_t byte, int64_t bytes) {
  check(cudaMemsetAsync(to, byte, bytes, stream()), "filling memory");
  synchronize();
}

std::shared_ptr<void> Gpu::scratch(int64_t bytes) {
  std::shared_ptr<void> memory = scratch_.lock();
  if (memory && bytes <= scratch_bytes_) return memory;
  scratch_ = memory = allocate_device(bytes);
  scratch_bytes_ = bytes;
  return memory;
}

std::shared_ptr<void> Gpu::allocate_filled(int64_t bytes, uint8_t byte) {
  std::shared_ptr<void> memory = allocate_device(bytes);
  if (bytes > 0) check(cudaMemsetAsync(memory.get(), byte, bytes, stream()), "filling memory");
  return memory;
}

uint32_t* Gpu::fetching_flags() {
  if (!fetching_flags_) fetching_flags_ = allocate_filled(sizeof(uint32_t) * kFetchingFlags * kFlagSpacing, 0);
  return static_cast<uint32_t*>(fetching_flags_.get());
}

Gpu::LoadedKernel& Gpu::loaded(const void* kernel) {
  if (const auto known = kernels_.find(kernel); known != kernels_.end()) return known->second;
  LoadedKernel fresh;
  check(cudaFuncGetAttributes(&fresh.compiled, kernel), "loading a kernel");
  return kernels_[kernel] = fresh;
}

void Gpu::set_up_kernel(const void* kernel, bool has_dynamic_shared_memory, int carveout) {
  LoadedKernel& known = loaded(kernel);
  if (has_dynamic_shared_memory && !known.has_all_shared_memory) {
    const int most = limits_.shared_bytes_per_block - static_cast<int>(known.compiled.sharedSizeBytes);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most), "raising shared memory");
    known.has_all_shared_memory = true;
  }
  if (known.carveout == carveout) return;
  // One split of L1 and shared memory for all kernels: two that want different ones cannot share a multiprocessor.
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, carveout), "setting a carve-out");
  known.carveout = carveout;
}

void Gpu::synchronize() {
  const cudaError_t status = cudaStreamSynchronize(stream());
  has_queued_work_ = false;
  check(status, "waiting for the GPU");
}

Launch Gpu::record(std::vector<Launch> launches) {
  const Graph graph = capture(stream(), launches);
  cudaGraphExec_t raw = nullptr;
  check(cudaGraphInstantiateWithFlags(&raw, graph.get(), 0), "instantiating a graph");
  const std::shared_ptr<CUgraphExec_st> executable(raw, cudaGraphExecDestroy);
  check(cudaGraphUpload(raw, stream()), "uploading a graph");
  // The launches own scratch memory that the graph points to.
  return [this, executable, launches = std::move(launches)] {
    check(cudaGraphLaunch(executable.get(), stream()), "launching a graph");
  };
}

std::vector<double> Gpu::time(int count, const Launch& untimed, const Launch& timed) {
  const Launch first_reading = prepare_clock_reading(*this, clocks_.get());
  const Launch last_reading = prepare_clock_reading(*this, clocks_.get() + kClockedSms);
  check(cudaMemsetAsync(clocks_.get(), 0, kClockBytes, stream()), "filling memory");
  std::vector<Event> events;
  events.reserve(2 * static_cast<size_t>(count));
  for (int i = 0; i < 2 * count; ++i) events.push_back(make_event());

  // The host gets ahead of the GPU meanwhile, so that the first sample does not include its launch.
  prepare(Delay{500e-6})();
  first_reading();
  for (size_t i = 0; i < events.size(); i += 2) {
    if (untimed) untimed();
    check(cudaEventRecord(events[i].get(), stream()), "recording an event");
    timed();
    check(cudaEventRecord(events[i + 1].get(), stream()), "recording an event");
  }
  last_reading();
  synchronize();

  std::vector<double> seconds;
  for (size_t i = 0; i < events.size(); i += 2) {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, events[i].get(), events[i + 1].get()), "reading an event");
    seconds.push_back(milliseconds * 1e-3);
  }
  return seconds;
}

std::optional<double> Gpu::clock_hz() const {
  std::vector<ClockReading> readings(2 * size_t{kClockedSms});
  check(cudaMemcpy(readings.data(), clocks_.get(), kClockBytes, cudaMemcpyDeviceToHost), "reading the clocks");
  std::vector<double> rates;
  for (int sm = 0; sm < kClockedSms; ++sm) {
    const ClockReading& first = readings[sm];
    const ClockReading& last = readings[kClockedSms + sm];
    if (first.is_taken == 0 || last.is_taken == 0) continue;
    rates.push_back(1e9 * static_cast<double>(last.cycles - first.cycles) /
                    static_cast<double>(last.nanoseconds - first.nanoseconds));
  }
  return rates.empty() ? std::nullopt : std::optional(median(rates));
}

}  // namespace rankbench::cuda

namespace rankbench {

std::unique_ptr<Device> open_gpu(int index, Kernels kernels) { return std::make_unique<cuda::Gpu>(index, kernels); }

ProfileRange::ProfileRange(const std::string& name) { nvtxRangePushA(name.c_str()); }
ProfileRange::~ProfileRange() { nvtxRangePop(); }

}  // namespace rankbench
