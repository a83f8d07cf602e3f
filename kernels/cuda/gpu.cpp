#include "kernels/cuda/gpu.hpp"

#include <fmt/format.h>

#include "core/errors.hpp"
#include "core/units.hpp"
#include "kernels/cuda/gemm.hpp"
#include "kernels/cuda/prepare.hpp"

namespace rankbench::cuda {
namespace {

using Event = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;
using Graph = std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)>;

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

std::shared_ptr<void> allocate_pinned(int64_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), fmt::format("pinning {} of host memory", format_bytes(bytes)).c_str());
  return {memory, cudaFreeHost};
}

Gpu::Gpu(int index) {
  check(cudaSetDevice(index), "selecting the GPU");
  limits_ = {
      attribute(cudaDevAttrMultiProcessorCount, index), attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor, index),
      attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, index), attribute(cudaDevAttrL2CacheSize, index),
      attribute(cudaDevAttrComputeCapabilityMajor, index) * 10 + attribute(cudaDevAttrComputeCapabilityMinor, index)};
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  stream_ = {stream, cudaStreamDestroy};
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

GemmPlanner& Gpu::gemm() {
  if (!gemm_) gemm_ = std::make_shared<GemmPlanner>(*this);
  return *gemm_;
}

void Gpu::synchronize() {
  const cudaError_t status = cudaStreamSynchronize(stream());
  has_queued_work_ = false;
  check(status, "waiting for the GPU");
}

Launch Gpu::record(const std::vector<Launch>& launches) {
  const Graph graph = capture(stream(), launches);
  cudaGraphExec_t raw = nullptr;
  check(cudaGraphInstantiateWithFlags(&raw, graph.get(), 0), "instantiating a graph");
  const std::shared_ptr<CUgraphExec_st> executable(raw, cudaGraphExecDestroy);
  check(cudaGraphUpload(raw, stream()), "uploading a graph");
  // The launches own scratch memory that the graph points to.
  return [this, executable, launches] { check(cudaGraphLaunch(executable.get(), stream()), "launching a graph"); };
}

std::vector<double> Gpu::time(int count, const Launch& untimed, const Launch& timed, const Launch& before,
                              const Launch& afterwards) {
  std::vector<Event> events;
  events.reserve(2 * static_cast<size_t>(count));
  for (int i = 0; i < 2 * count; ++i) events.push_back(make_event());

  // The host gets ahead of the GPU meanwhile, so that the first sample does not include its launch.
  prepare(*this, Delay{500e-6})();
  if (before) before();
  for (size_t i = 0; i < events.size(); i += 2) {
    if (untimed) untimed();
    check(cudaEventRecord(events[i].get(), stream()), "recording an event");
    timed();
    check(cudaEventRecord(events[i + 1].get(), stream()), "recording an event");
  }
  if (afterwards) afterwards();
  synchronize();

  std::vector<double> seconds;
  for (size_t i = 0; i < events.size(); i += 2) {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, events[i].get(), events[i + 1].get()), "reading an event");
    seconds.push_back(milliseconds * 1e-3);
  }
  return seconds;
}

}  // namespace rankbench::cuda
