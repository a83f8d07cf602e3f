#include "kernels/linear/stream_plan.hpp"

#include <algorithm>

namespace rankbench::cuda {
namespace {

constexpr int kLeastStages = 2;
constexpr int kWantedStages = 3;
constexpr int kLeastRingBytes = 48 * 1024;
constexpr int kPadding = kStepBytes / 2;  // keeps neighbouring rows in different banks

// On each multiprocessor. Memory is already busy with less, and more only makes other kernels' small loads wait.
constexpr int kEarlyBytesInFlight = 32 * 1024;
constexpr int kBytesInFlight = 56 * 1024;

void divide_rows(const GpuLimits& limits, StreamPlan& plan) {
  const StreamShape& shape = plan.shape;
  const int steps = shape.rows / shape.row_step;
  const int most_steps = kStreamThreads * shape.rows_each / shape.summed_slots / shape.row_step;
  const int least_blocks = ceil_div(steps, most_steps) * shape.separate_slots;
  plan.blocks = std::min(steps * shape.separate_slots, round_up(least_blocks, limits.multiprocessors));
  plan.most_rows = ceil_div(steps, plan.blocks / shape.separate_slots) * shape.row_step;
}

/// Stages are as large as may be, since each costs its warps a fixed time, and long copies suit the memory.
void divide_stages(int ring_bytes, StreamPlan& plan) {
  const RowLayout& layout = plan.layout;
  const bool scaled = plan.shape.format == kMxfp4;
  const int most_bytes = std::min(ring_bytes / kWantedStages,
                                  kWarpRows * (kStreamWarps * most_warp_steps(scaled) * kStepBytes + kPadding));
  const int most_pieces = (most_bytes / kWarpRows - kPadding) / kStepBytes * kStepPieces;
  plan.chunk_pieces =
      scaled ? kSpanPieces : round_up(ceil_div(layout.pieces, ceil_div(layout.pieces, most_pieces)), kStepPieces);
  plan.chunk_bytes = scaled ? layout.span_bytes : plan.chunk_pieces * kPieceBytes;
  plan.chunks = ceil_div(layout.pieces, plan.chunk_pieces);
  plan.pitch = plan.chunks == 1 ? layout.bytes : plan.chunk_bytes + kPadding;  // whole rows come in one copy
  plan.tile_rows = kWarpRows;
  while (plan.tile_rows < std::min(32, plan.most_rows) &&
         2 * plan.tile_rows * round_up(plan.pitch, kStepBytes) <= most_bytes) {
    plan.tile_rows *= 2;
  }
  plan.warps_across = kStreamWarps * kWarpRows / plan.tile_rows;
  plan.warp_pieces = round_up(ceil_div(std::min(plan.chunk_pieces, layout.pieces), plan.warps_across), kStepPieces);
  plan.stage_bytes = round_up(std::min(plan.tile_rows, plan.most_rows) * plan.pitch, kStepBytes);
}

}  // namespace

std::optional<StreamPlan> plan_stream(const StreamShape& shape, const GpuLimits& limits) {
  StreamPlan plan{shape, RowLayout::of(shape.format, shape.cols)};
  divide_rows(limits, plan);
  plan.slot_input_quads = round_up(plan.layout.pieces, kStepPieces) * col_multiple(shape.format) / 8;
  plan.inverse_slot_quads = UINT32_MAX / plan.slot_input_quads + 1;
  plan.input_quads = shape.summed_slots * plan.slot_input_quads;
  const int input_bytes = plan.input_quads * kPieceBytes;
  const int other_bytes = input_bytes + 4 * shape.summed_slots * plan.most_rows * kStreamWarps;

  const int half = half_multiprocessor(limits, kStreamStaticBytes);
  divide_stages(std::max(half - other_bytes, kLeastRingBytes), plan);
  const int least_bytes = other_bytes + kLeastStages * plan.stage_bytes;
  plan.shared_bytes = least_bytes <= half ? half : limits.shared_bytes_per_block - kStreamStaticBytes;
  if (least_bytes > plan.shared_bytes) return std::nullopt;

  const int fetches = shape.summed_slots * ceil_div(plan.most_rows, plan.tile_rows) * plan.chunks;
  plan.stages = std::min({fetches, kMostStreamStages, (plan.shared_bytes - other_bytes) / plan.stage_bytes});
  const auto stages_in = [&](int bytes, int least) {
    return std::min(plan.stages, std::max(least, (bytes + plan.stage_bytes / 2) / plan.stage_bytes));
  };
  plan.early_in_flight = stages_in(kEarlyBytesInFlight, 1);
  plan.in_flight = stages_in(kBytesInFlight, 2);
  plan.inputs_offset = plan.stages * plan.stage_bytes;
  plan.partials_offset = plan.inputs_offset + input_bytes;
  return plan;
}

}  // namespace rankbench::cuda
