// Run under mpirun: the TP degree is the number of ranks. Only EXPECT is used, since a rank that left a test early
// would strand the others.
#include "decode/step_check.hpp"
#include "tests/support/decode.hpp"
#include "tests/support/device_test.hpp"

namespace rankbench {
namespace {

/// Leaves out one of the all-reduces that are asked of it.
class Forgetful final : public Communicator {
 public:
  Forgetful(Communicator& real, int forgotten) : real_(real), until_forgotten_(forgotten) {}

  Launch all_reduce(const void* from, void* to, int64_t count, Format format) override {
    if (until_forgotten_-- == 0) return [] {};
    return real_.all_reduce(from, to, count, format);
  }

  Launch all_gather(void* buffer, int64_t bytes_each) override { return real_.all_gather(buffer, bytes_each); }

 private:
  Communicator& real_;
  int until_forgotten_;
};

class DecodeAcrossRanks : public DeviceTest {
 protected:
  void SetUp() override {
    if (world_.size() == 1) GTEST_SKIP() << "needs mpirun";
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    together_ = open_communicator(world_, device());
    alone_ = open_disconnected(device());
  }

  [[nodiscard]] DecodeSpec shard_spec(const char* name, Format precision, int context) const {
    return tiny_spec(name, precision, context, world_.size(), world_.rank());
  }

  [[nodiscard]] double distance(const StepTrace& sharded, const StepTrace& whole) const {
    return relative_distance(widen(gather_logits(world_, sharded.logits)), widen(whole.logits));
  }

  Group world_ = Group::world();
  std::unique_ptr<Communicator> together_;
  std::unique_ptr<Communicator> alone_;
};

TEST_P(DecodeAcrossRanks, LogitsEqualThoseOfOneRank) {
  for (const auto& [name, precision, context, steps] : {std::tuple{"tiny-moe", kBf16, 0, 18},
                                                        {"tiny-moe", kFp8, 100, 2},
                                                        {"tiny-dense", kBf16, 100, 2},
                                                        {"tiny-dense", kFp8, 0, 2}}) {
    Decoder whole(device(), tiny_spec(name, precision, context));
    Decoder shard(device(), shard_spec(name, precision, context));
    for (int step = 0; step < steps; ++step) {
      const StepTrace expected = forced_step(whole, *alone_, step);
      const StepTrace actual = forced_step(shard, *together_, step, &expected.routes);
      EXPECT_LT(distance(actual, expected), kLogitBound) << name << " " << precision.name() << ", step " << step;
      if (expected.routes[0].empty()) continue;
      EXPECT_LT(relative_distance(actual.layers.back().router_logits, expected.layers.back().router_logits),
                3 * kLogitBound);
    }
  }
}

TEST_P(DecodeAcrossRanks, LogitsDifferWhenAnyAllReduceIsLeftOut) {
  Decoder whole(device(), tiny_spec("tiny-moe", kBf16, 40));
  Decoder shard(device(), shard_spec("tiny-moe", kBf16, 40));
  const StepTrace expected = forced_step(whole, *alone_, 0);
  for (int forgotten = 0; forgotten < all_reduces_per_token(shard.spec().model); ++forgotten) {
    Forgetful forgetful(*together_, forgotten);
    EXPECT_GT(distance(forced_step(shard, forgetful, 0, &expected.routes), expected), 5 * kLogitBound) << forgotten;
  }
}

TEST_P(DecodeAcrossRanks, TheRunTimeCheckPassesAndMissesNoAllReduce) {
  Decoder shard(device(), shard_spec("tiny-dense", kBf16, 40));
  EXPECT_TRUE(passes(check_step(shard.spec(), world_, forced_step(shard, *together_, 0))));
  Forgetful forgetful(*together_, 0);
  EXPECT_FALSE(check_step(shard.spec(), world_, forced_step(shard, forgetful, 0)).passed());
}

TEST_P(DecodeAcrossRanks, GraphEqualsEager) {
  Decoder shard(device(), shard_spec("tiny-moe", kBf16, 40));
  EXPECT_TRUE(graph_equals_eager(shard, *together_, 3));
}

ON_CPU_AND_CUDA(DecodeAcrossRanks);

}  // namespace
}  // namespace rankbench
