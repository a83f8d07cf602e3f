// The devices that operations run on. No CUDA header is needed to use them. C++17.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kernels/config.hpp"
#include "results/schema/rank_info.hpp"

struct CUstream_st;

namespace rankbench {

/// A CUDA stream, which is null on a CPU.
using Stream = CUstream_st*;

/// Enqueues prepared work and does nothing else. The memory it names must outlive it.
using Launch = std::function<void()>;

inline Launch in_sequence(std::vector<Launch> launches) {
  return [launches = std::move(launches)] {
    for (const Launch& launch : launches) launch();
  };
}

/// The launch, as an owner of memory that it uses.
inline Launch keeping(std::shared_ptr<void> memory, Launch launch) {
  return [memory = std::move(memory), launch = std::move(launch)] { launch(); };
}

struct MemoryRange {
  void* start = nullptr;
  int64_t bytes = 0;
};

enum class MemoryKind { kDevice, kPinnedHost };

namespace cpu {
struct RowKernels;
struct Cores {
  int threads;
  const RowKernels* kernels;
};
}  // namespace cpu
namespace cuda {
class Gpu;
}

/// An operation is plain data. This declares its `prepare` for both back ends, which its folder then defines.
#define RB_OPERATION(Op)                     \
  namespace cpu {                            \
  Launch prepare(Cores cores, const Op& op); \
  }                                          \
  namespace cuda {                           \
  Launch prepare(Gpu& gpu, const Op& op);    \
  }

/// Keeps the device busy.
struct Delay {
  double seconds = 0;
};

RB_OPERATION(Delay)

/// Apart from Device, whose own `prepare` would hide those of the back ends.
template <class BackEnd, class Op>
auto dispatch(BackEnd& back_end, const Op& op) {
  return prepare(back_end, op);
}

/// One GPU, or one rank's CPU cores, with a single ordered queue of work.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;
  [[nodiscard]] virtual int64_t free_bytes() const = 0;

  /// Uninitialised and 256-byte aligned. Throws OutOfMemory.
  virtual std::shared_ptr<void> allocate(int64_t bytes, MemoryKind kind) = 0;

  /// Both come after the queued work and return when done. Either side of a copy may be host memory.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  virtual void fill(void* to, uint8_t byte, int64_t bytes) = 0;

  /// Does all planning, tuning and allocation, so that none of it is ever timed.
  template <class Op>
  auto prepare(const Op& op) {
#if RANKBENCH_HAS_CUDA
    if (cuda::Gpu* back_end = gpu()) return dispatch(*back_end, op);
#endif
    return dispatch(*cores(), op);
  }
  /// The back end that `prepare` goes to. One of the two is null.
  virtual cuda::Gpu* gpu() { return nullptr; }
  [[nodiscard]] virtual const cpu::Cores* cores() const { return nullptr; }

  /// The launches as one: a CUDA graph, or a plain loop.
  virtual Launch record(std::vector<Launch> launches) = 0;

  /// Makes it the device of the calling thread's CUDA calls, as it is of the thread that opened it.
  virtual void bind_thread() const {}

  /// For work that is not one of our kernels. Call it anew inside each launch, since the call also keeps the next
  /// kernel from overlapping what came before.
  virtual Stream stream() = 0;

  /// Runs `untimed` and then `timed`, `count` times, and returns the seconds that each `timed` took.
  virtual std::vector<double> time(int count, const Launch& untimed, const Launch& timed) = 0;

  virtual void synchronize() = 0;

  /// Whether work was queued since the queue was last seen to be empty. Any thread may ask.
  [[nodiscard]] virtual bool has_queued_work() const { return false; }

  /// The mean processor clock during the last call to `time`, where the device can tell.
  [[nodiscard]] virtual std::optional<double> clock_hz() const = 0;

  template <class Op>
  void run(const Op& op) {
    const Launch launch = prepare(op);
    launch();
    synchronize();
  }
};

struct GpuSurvey {
  std::vector<std::string> uuids;  // of the visible GPUs, by CUDA index
  std::vector<std::string> pci_addresses;
  std::string driver;  // its version
  std::string why_none;
};

GpuSurvey survey_gpus();

/// The portable ones are what runs without AVX2, or without `wgmma`. Tests ask for them.
enum class Kernels { kFastest, kPortable };

std::unique_ptr<Device> open_gpu(int index, Kernels kernels = Kernels::kFastest);

/// The processors in this process's affinity mask.
std::vector<int> allowed_processors();

std::unique_ptr<Device> open_cpu(int threads, Kernels kernels = Kernels::kFastest);

/// While it lives, an NVTX range: a named bar on Nsight's timeline.
class ProfileRange {
 public:
  explicit ProfileRange(const std::string& name);
  ProfileRange(const ProfileRange&) = delete;
  ProfileRange& operator=(const ProfileRange&) = delete;
  ~ProfileRange();  // NOLINT(performance-trivially-destructible): it is trivial only without CUDA.
};

}  // namespace rankbench
