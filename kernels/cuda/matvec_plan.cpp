#include "kernels/cuda/matvec_plan.hpp"

#include <algorithm>

#include "core/errors.hpp"

namespace rankbench::cuda {
namespace {

constexpr int kReservedBytes = 1024 + 1280;  // the driver's share of each block, and the kernel's static variables
constexpr int kMostRowStateBytes = 12 * 1024;
constexpr int kUsefulBudget = 96 * 1024;

/// Half a multiprocessor where that is enough, so that the next kernel's block can prefetch beside this one.
int shared_budget(const GpuLimits& limits) {
  const int half = limits.shared_bytes_per_multiprocessor / 2 - kReservedBytes;
  return half >= kUsefulBudget ? half : std::min(limits.shared_bytes_per_block - kReservedBytes, kUsefulBudget);
}

/// One block a multiprocessor; or, when a block cannot hold that many rows' partial sums, whole waves of two.
int choose_blocks(const MatvecShape& shape, const GpuLimits& limits, int bytes_a_row) {
  const int steps = shape.rows / shape.row_step;
  const int most_steps = kMostRowStateBytes / bytes_a_row / shape.row_step;
  if (most_steps == 0) throw Unsupported("the rows are too long for the GPU's matvec kernel");
  const int one_each = std::max(1, limits.multiprocessors / shape.separate_slots);
  const int needed = ceil_div(steps, most_steps);
  const int blocks = needed <= one_each ? one_each : round_up(needed, 2 * one_each);
  return std::min(blocks, steps);
}

}  // namespace

MatvecPlan plan_matvec(const MatvecShape& shape, const GpuLimits& limits) {
  MatvecPlan plan{};
  plan.segments = shape.stripes * shape.summed_slots;
  const int bytes_a_row = 4 * plan.segments + 8 * shape.summed_slots;
  const int steps = shape.rows / shape.row_step;
  plan.blocks = choose_blocks(shape, limits, bytes_a_row);
  plan.steps_each = steps / plan.blocks;
  plan.longer_blocks = steps % plan.blocks;
  plan.most_rows = ceil_div(steps, plan.blocks) * shape.row_step;

  const int ring_budget = shared_budget(limits) - round_up(plan.most_rows * bytes_a_row, 16);
  const int tiles = ceil_div(plan.most_rows, shape.tile_rows);
  plan.tile_bytes = shape.tile_rows * shape.row_bytes;
  const int most_warps = std::min(kMostWarps, ring_budget / std::max(2 * plan.tile_bytes, kStripeInputBytes));
  plan.segments_across = ceil_div(plan.segments, ceil_div(plan.segments, most_warps));
  // The fewest teams that finish in as few turns as the most would.
  const int turns = ceil_div(tiles, most_warps / plan.segments_across);
  plan.teams = ceil_div(tiles, turns);

  const int stage_bytes = plan.warps() * plan.tile_bytes;
  const int input_bytes = plan.segments_across * kStripeInputBytes;
  plan.stages = std::min({turns, kMostStages, ring_budget / stage_bytes});
  plan.early_stages = std::min(plan.stages, (ring_budget - input_bytes) / stage_bytes);
  plan.inputs_offset = plan.early_stages * stage_bytes;
  plan.factors_offset = std::max(plan.stages * stage_bytes, plan.inputs_offset + input_bytes);
  plan.partials_offset = plan.factors_offset + 8 * shape.summed_slots * plan.most_rows;
  plan.shared_bytes = plan.partials_offset + 4 * plan.segments * plan.most_rows;
  return plan;
}

}  // namespace rankbench::cuda
