#include "suites/runner/replay.hpp"

#include "core/units.hpp"
#include "tests/support/device_test.hpp"

namespace rankbench {
namespace {

TEST(Rotation, ReadsThreeCachesBeforeAnyDataComesRound) {
  for (const char* kind : {"cuda", "cpu"}) {
    const DeviceInfo device{.kind = kind, .cache_bytes = 50 * kMiB};
    for (int64_t bytes = 10'000; bytes < 20 * kGiB; bytes = bytes * 3 / 2) {
      const auto [turns, launches, evicts] = plan_rotation(device, bytes);
      EXPECT_TRUE(evicts ? launches == turns : turns * bytes >= 3 * device.cache_bytes) << bytes;
      // Otherwise a sample's end would meet the next one's start too soon.
      EXPECT_EQ(std::max(turns, launches) % std::min(turns, launches), 0);
    }
  }
}

/// Copies five values, of which the reference knows the first ones it saw.
class Copying final : public Replay {
 public:
  Copying(Device& on, const Array<float>& source)
      : Replay(on), expected_(widen(source.download())), copy_(on, source.size()) {
    arrange({source.bytes()}, {on.prepare(Transfer{source.data(), copy_.data(), source.bytes()})}, {copy_.range()});
  }

 private:
  [[nodiscard]] Check compare() const override {
    Comparison comparison("fp64", 0);
    comparison.add_vector("the copy", widen(copy_.download()), expected_);
    return comparison.result();
  }

  std::vector<double> expected_;
  Array<float> copy_;
};

using ReplayTest = DeviceTest;

TEST_P(ReplayTest, NoticesAResultThatGoesWrongOnlyWhileItIsTimed) {
  for (const int changed : {0, 4}) {
    const Array<float> source = random_floats(1, 5);
    Copying workload(device(), source);
    ASSERT_TRUE(passes(workload.check(false)));
    workload.sample(Stopwatch(device()), 2);
    EXPECT_FALSE(workload.recheck());
    source.upload({9}, changed);
    workload.sample(Stopwatch(device()), 2);
    EXPECT_FALSE(workload.recheck().value_or(Check{}).passed());
  }
}

ON_CPU_AND_CUDA(ReplayTest);

}  // namespace
}  // namespace rankbench
