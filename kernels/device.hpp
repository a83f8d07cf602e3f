#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kernels/backend_types.hpp"
#include "kernels/launch.hpp"
#include "kernels/operations.hpp"
#include "results/schema/rank_info.hpp"

namespace rankbench {

enum class MemoryKind { kDevice, kPinnedHost };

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

  /// The size of MatrixView::packed.
  [[nodiscard]] virtual int64_t packed_bytes(Format format, int64_t rows, int cols) const = 0;

  /// The distance between rows of Weights::data.
  [[nodiscard]] virtual int64_t weight_row_bytes(Format format, int cols) const = 0;

  /// Does all planning, tuning and allocation, so that none of it is ever timed.
  virtual Launch prepare(const Operation& operation) = 0;

  /// For operations that are not in the list (dispatch.hpp). One of the two is null.
  virtual cuda::Gpu* gpu() { return nullptr; }
  [[nodiscard]] virtual const cpu::Cores* cores() const { return nullptr; }

  /// The launches as one: a CUDA graph, or a plain loop.
  virtual Launch record(std::vector<Launch> launches) = 0;

  /// Makes it the device of the calling thread's CUDA calls, as it is of the thread that opened it.
  virtual void bind_thread() const {}

  /// For other libraries' launches: the CUDA stream, or null. Call it anew inside each launch, since the call also
  /// keeps the next kernel from overlapping what came before.
  virtual void* lend_stream() = 0;

  /// Runs `untimed` and then `timed`, `count` times, and returns the seconds that each `timed` took.
  virtual std::vector<double> time(int count, const Launch& untimed, const Launch& timed) = 0;

  virtual void synchronize() = 0;

  /// Whether work was queued since the queue was last seen to be empty. Any thread may ask.
  [[nodiscard]] virtual bool has_queued_work() const { return false; }

  /// The mean processor clock during the last call to `time`, where the device can tell.
  [[nodiscard]] virtual std::optional<double> clock_hz() const = 0;

  void run(const Operation& operation) {
    const Launch launch = prepare(operation);
    launch();
    synchronize();
  }
};

}  // namespace rankbench
