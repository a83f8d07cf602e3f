// The matvec kernel's launch geometry and shared-memory layout. Plain host code, tested without a GPU. C++17.
#pragma once

#include "kernels/cuda/gpu_limits.hpp"
#include "kernels/formats/stripes.hpp"

namespace rankbench::cuda {

constexpr int kMostWarps = 16;
constexpr int kMostStages = 8;
constexpr int kStripeInputBytes = kMostStripeUnits * kUnitCols * 4;

/// Rows that a warp fetches and multiplies together: 2 to 4 KB of them.
template <class F>
constexpr int kTileRows = F::kCodeBits <= 5 ? 4 : (F::kCodeBits <= 8 ? 2 : 1);

struct MatvecShape {
  int rows = 0;            // of one expert
  int row_step = 1;        // rows that must stay in one block: 2 for a gate and its up
  int stripes = 0;         // in a row
  int summed_slots = 1;    // experts whose rows add into one output, in one block
  int separate_slots = 1;  // experts with outputs of their own, in different blocks
  int tile_rows = 0;
  int row_bytes = 0;  // of the widest stripe
};

/// A *segment* is one stripe of one summed expert. A block's warps form `teams` that take turns at its tiles, each with
/// a warp for each of `segments_across` segments. More segments than that take several passes.
struct MatvecPlan {
  int blocks;         // for each separate slot
  int steps_each;     // row steps of every block...
  int longer_blocks;  // ...and how many blocks take one more
  int most_rows;      // of any block
  int segments;
  int segments_across;
  int teams;
  int tile_bytes;
  int stages;        // tiles that a warp has in flight
  int early_stages;  // those not under the staged inputs, which can be fetched before the inputs exist

  // Shared memory: the ring [stage][warp][tile] at 0, then these byte offsets.
  int inputs_offset;    // float [segment across][1024]; lies over the late stages until it is in registers
  int partials_offset;  // float [segment][most_rows]
  int factors_offset;   // float2 [summed slot][most_rows]: each row's scale and bias
  int shared_bytes;

  [[nodiscard]] RB_HOST_DEVICE int warps() const { return teams * segments_across; }
};

/// Throws Unsupported if a row's partial sums alone would not fit in shared memory.
MatvecPlan plan_matvec(const MatvecShape& shape, const GpuLimits& limits);

}  // namespace rankbench::cuda
