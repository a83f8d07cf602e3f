#include "suites/kernels/attention_problem.hpp"
#include "tests/support/device_test.hpp"

namespace rankbench {
namespace {

class AttentionCheck : public DeviceTest {
 protected:
  /// Of a run whose last turn's operation was changed.
  Check check_after(const AttentionShape& shape, const std::function<void(Attention&)>& change) {
    const AttentionProblem problem(device(), shape, 2, 1);
    device().run(problem.operation(0));
    Attention last = problem.operation(1);
    change(last);
    device().run(last);
    return problem.compare();
  }
};

TEST_P(AttentionCheck, MissesNoTileOfAContextOf32768) {
  const AttentionShape shape{true, 1, 4, 1, 32, 32768};
  EXPECT_TRUE(passes(check_after(shape, [](Attention&) {})));
  EXPECT_FALSE(passes(check_after(shape, [](Attention& op) { op.window = op.capacity - 16; })));
  EXPECT_FALSE(passes(check_after(shape, [&](Attention& op) {
    device().fill(static_cast<Bf16Bits*>(op.values.codes) + op.cache_offset(0, 0, 20000), 0,
                  16 * op.head_dim * int64_t{sizeof(Bf16Bits)});
  })));
}

TEST_P(AttentionCheck, MissesNoPositionOrSequence) {
  for (const bool decodes : {true, false}) {
    const AttentionShape shape{decodes, 3, 8, 4, 64, 150};
    EXPECT_TRUE(passes(check_after(shape, [](Attention&) {})));
    EXPECT_FALSE(passes(check_after(shape, [](Attention& op) { op.window = op.capacity - 1; })));
    EXPECT_FALSE(passes(check_after(shape, [](Attention& op) { --op.pass.sequences; })));
  }
}

ON_CPU_AND_CUDA(AttentionCheck);

TEST(AttentionWork, CountsTheCacheOnceAndOnlyThePositionsSeen) {
  const Work decode = AttentionShape{true, 8, 32, 8, 128, 32767}.work();
  EXPECT_EQ(decode.bytes, (1 << 30) + 8 * 128 * (48 * 2 + 32 * 2));
  EXPECT_EQ(decode.flops, int64_t{1} << 32);
  EXPECT_EQ((AttentionShape{false, 1, 1, 1, 64, 3}.work().flops), (1 + 2 + 3) * 2 * 2 * 64);
}

}  // namespace
}  // namespace rankbench
