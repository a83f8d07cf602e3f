// Changing the precision of a model's weights.
//   quantise  a warp a row, its lanes striding over columns or blocks. Set-up only: never timed.
//   expand    MXFP4 to BF16 for cuBLASLt, a thread for each 8 columns; limited by its writes.
#include <algorithm>

#include "kernels/device/kernel_launch.cuh"
#include "kernels/linear/piece_math.cuh"
#include "kernels/linear/token_kernels.hpp"
#include "kernels/memory/memory.hpp"

namespace rankbench::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kStagingBytes = 64 << 20;

template <class Source>
struct Job {
  Source source;
  int64_t rows;
  int cols;
  int64_t first_row;
  int row_step;
  Weights into;
  RowLayout layout;
  int code_bits;
};

template <class Source>
__global__ void quantise_kernel(Job<Source> job) {
  begin_kernel();
  const int64_t index = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / kWarpLanes;
  const int lane = threadIdx.x % kWarpLanes;
  if (index >= job.rows) return;
  const auto row = job.source.row(index);
  const int first = job.source.first_col;
  const int64_t place = job.first_row + index * job.row_step;
  uint8_t* bytes = static_cast<uint8_t*>(job.into.data) + place * job.layout.bytes;
  if (job.code_bits == Bf16::kCodeBits) {
    for (int col = lane; col < job.cols; col += kWarpLanes) {
      reinterpret_cast<Bf16Bits*>(bytes)[col] = float_to_bf16(row.weight(first + col));
    }
  } else if (job.code_bits == Fp8::kCodeBits) {
    const uint32_t largest = largest_size_bits(row, lane, job.source.global_cols, kWarpLanes);
    const float scale = fp8_scale_of(row, job.source.global_cols, __reduce_max_sync(kAllLanes, largest));
    if (lane == 0) job.into.row_scales[place] = scale;
    for (int col = lane; col < job.cols; col += kWarpLanes) bytes[col] = float_to_e4m3(row.weight(first + col) / scale);
  } else {
    for (int piece = lane; piece * Mxfp4::kBlockCols < job.cols; piece += kWarpLanes) {
      const Mxfp4::Block block = quantise_mxfp4(row, first + piece * Mxfp4::kBlockCols, first + job.cols);
      *reinterpret_cast<uint4*>(bytes + job.layout.codes_at(piece)) = Mxfp4Recipe::encode(block);
      bytes[job.layout.scale_at(piece)] = block.exponent + Mxfp4Recipe::kExponentOffset;
    }
  }
}

template <class Source>
Launch quantise_rows(Gpu& gpu, const Quantise& op, const Source& source, int64_t done, int64_t rows) {
  const WeightPart& part = op.part;
  const Format format = op.into.format;
  const Job<Source> job{source,
                        rows,
                        part.cols,
                        part.first_row + done * part.row_step,
                        part.row_step,
                        op.into,
                        RowLayout::of(format, op.into.cols),
                        8 * kPieceBytes / col_multiple(format)};
  return kernel_launch(gpu, quantise_kernel<Source>, {dim3(ceil_div<int64_t>(rows * kWarpLanes, kThreads)), kThreads},
                       job);
}

/// The bytes of a host array that hold its values from `first` up to `end`.
struct Stretch {
  int64_t offset;
  int64_t bytes;

  Stretch(const StoredArray& array, int64_t first, int64_t end)
      : offset(first * stored_bits(array.type) / 8),
        bytes(array.bytes != nullptr ? ceil_div<int64_t>(end * stored_bits(array.type), 8) - offset : 0) {}

  /// Makes `array` name the copy, with its indices unchanged.
  Launch move(Gpu& gpu, StoredArray& array, uint8_t* staging) const {
    if (bytes == 0) return [] {};
    return prepare(gpu, Transfer{std::exchange(array.bytes, staging - offset) + offset, staging, bytes});
  }
};

/// Uploads the rows as they are stored, a batch at a time, and converts them on the GPU.
Launch quantise_stored(Gpu& gpu, const Quantise& op, const StoredRows& stored) {
  const int64_t batch = stored.col_stride == 1 ? ceil_div<int64_t>(kStagingBytes, 4 * stored.row_stride) : op.part.rows;
  std::vector<Launch> launches;
  for (int64_t done = 0; done < op.part.rows; done += batch) {
    const int64_t rows = std::min(batch, op.part.rows - done);
    const StoredRow first = stored.row(done);
    const StoredRow last = stored.row(done + rows - 1);
    const Stretch values(stored.values, first.start, last.start + (stored.global_cols - 1) * stored.col_stride + 1);
    const Stretch scales(stored.scales, first.first_scale, last.first_scale + stored.scales_across());
    const std::shared_ptr<void> scratch = gpu.scratch(std::max(kStagingBytes, values.bytes + scales.bytes));
    auto* staging = static_cast<uint8_t*>(scratch.get());
    StoredRows staged = stored;
    staged.first_row += done;
    launches.push_back(values.move(gpu, staged.values, staging));
    launches.push_back(scales.move(gpu, staged.scales, staging + values.bytes));
    launches.push_back(keeping(scratch, quantise_rows(gpu, op, staged, done, rows)));
  }
  return in_sequence(launches);
}

}  // namespace

Launch prepare(Gpu& gpu, const Quantise& op) {
  if (const auto* stored = std::get_if<StoredRows>(&op.part.source)) return quantise_stored(gpu, op, *stored);
  return quantise_rows(gpu, op, std::get<Synthetic>(op.part.source), 0, op.part.rows);
}

}  // namespace rankbench::cuda
