#include <gtest/gtest.h>

#include "kernels/linear/stream_plan.hpp"
#include "kernels/moe/moe.hpp"

namespace rankbench::cuda {
namespace {

constexpr GpuLimits kGpus[] = {{132, 233472, 232448}, {108, 167936, 166912}, {58, 102400, 101376}, {7, 102400, 101376}};

TEST(StreamPlan, KeepsWhatTheKernelReliesOn) {
  for (uint64_t seed = 0; seed < 20'000; ++seed) {
    SCOPED_TRACE(seed);
    const auto draw = [&](int index, int most) { return 1 + static_cast<int>(random_bits(seed, index) % most); };
    const GpuLimits& gpu = kGpus[draw(0, 4) - 1];
    const Format format = std::array{kBf16, kFp8, kMxfp4}[seed % 3];
    const int step = draw(1, 2);
    const int slots = draw(2, 2) == 1 ? 1 : draw(3, kMostModelTopK);
    const StreamShape shape{format,
                            step * draw(4, 1 << draw(5, 17)),
                            col_multiple(format) * draw(6, 1 << draw(7, 12)),
                            step,
                            step == 1 ? slots : 1,
                            step == 2 ? slots : 1,
                            slots == 1 ? step : 1};
    const std::optional<StreamPlan> plan = plan_stream(shape, gpu);
    if (!plan) {
      ASSERT_GT(shape.summed_slots * shape.cols, 20'000);
      continue;
    }
    ASSERT_LE(plan->most_rows * shape.summed_slots, kStreamThreads * shape.rows_each);
    ASSERT_GE(plan->most_rows * (plan->blocks / shape.separate_slots), shape.rows);
    ASSERT_LE(ceil_div(plan->blocks, shape.separate_slots) * step, shape.rows);
    ASSERT_LE(plan->warp_pieces, most_warp_steps(format == kMxfp4) * kStepPieces);
    ASSERT_GE(plan->warp_pieces * plan->warps_across, std::min(plan->chunk_pieces, plan->layout.pieces));
    ASSERT_EQ(plan->chunks, ceil_div(plan->layout.bytes, plan->chunk_bytes));
    ASSERT_TRUE(plan->early_in_flight >= 1 && plan->in_flight <= plan->stages);
    ASSERT_LE(plan->partials_offset + 4 * shape.summed_slots * plan->most_rows * plan->warps_across,
              plan->shared_bytes);
    ASSERT_LE(plan->shared_bytes + kStreamStaticBytes, gpu.shared_bytes_per_block);
    const uint64_t last = plan->input_quads - 1;
    ASSERT_EQ(last * plan->inverse_slot_quads >> 32, shape.summed_slots - 1);
  }
}

}  // namespace
}  // namespace rankbench::cuda
