// The one-token kernel's launch geometry and shared-memory layout. Plain host code, tested without a GPU. C++17.
#pragma once

#include <optional>

#include "kernels/device/gpu_limits.hpp"
#include "kernels/weights/row_layout.hpp"

namespace rankbench::cuda {

constexpr int kStreamWarps = 8;  // that multiply; one more fetches
constexpr int kStreamThreads = 32 * kStreamWarps;
constexpr int kMostStreamStages = 12;
constexpr int kStreamStaticBytes = 512;
constexpr int kWarpRows = 8;

/// In one stage: what a warp has registers for.
RB_HOST_DEVICE constexpr int most_warp_steps(bool is_mxfp4) { return is_mxfp4 ? 3 : 4; }

struct StreamShape {
  Format format = kBf16;
  int rows = 0;  // of one expert
  int cols = 0;
  int row_step = 1;        // rows that must stay in one block: 2 for a gate and its up
  int summed_slots = 1;    // experts whose rows add into one output, in one block
  int separate_slots = 1;  // experts with outputs of their own, in different blocks
  int rows_each = 1;       // that a thread may finish
};

/// A stage of the ring holds one *chunk* of columns of one *tile* of rows.
struct StreamPlan {
  StreamShape shape;
  RowLayout layout;
  int blocks;     // of all separate slots together
  int most_rows;  // of any block; times the summed slots, at most `rows_each` for each thread
  int tile_rows;
  int warps_across;  // that share kWarpRows rows
  int warp_pieces;   // of a chunk
  int chunks;
  int chunk_pieces;
  int chunk_bytes;
  int pitch;  // between rows in a stage
  int stage_bytes;
  int stages;
  int early_in_flight;  // stages, while the ring first fills
  int in_flight;        // and afterwards

  // Shared memory: the ring at 0, then these byte offsets.
  int slot_input_quads;         // of 16 bytes
  uint32_t inverse_slot_quads;  // 2^32 over that, rounded up
  int input_quads;
  int inputs_offset;    // [summed slot][slot_input_quads]
  int partials_offset;  // float [summed slot][most_rows][warps_across]
  int shared_bytes;
};

/// Empty if the inputs leave no room for a ring.
std::optional<StreamPlan> plan_stream(const StreamShape& shape, const GpuLimits& limits);

}  // namespace rankbench::cuda
