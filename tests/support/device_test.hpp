#pragma once

#include <gtest/gtest.h>

#include "core/check.hpp"
#include "core/errors.hpp"
#include "core/text.hpp"
#include "kernels/device/array.hpp"
#include "kernels/device/device.hpp"
#include "kernels/weights/matrix.hpp"
#include "ranks/group.hpp"

namespace rankbench {

/// The same tests on every back end. Those for CUDA are skipped where there is no GPU.
class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const Kernels kernels = GetParam().starts_with("portable") ? Kernels::kPortable : Kernels::kFastest;
    if (GetParam().ends_with("cuda")) {
      const GpuSurvey survey = survey_gpus();
      if (survey.uuids.empty()) GTEST_SKIP() << survey.why_none;
      device_ = open_gpu(Group::world().rank() % static_cast<int>(survey.uuids.size()), kernels);
    } else {
      // Three threads divide few sizes evenly.
      const int threads = GetParam() == "cpu" && Group::world().size() == 1 ? 3 : 1;
      device_ = open_cpu(threads, kernels);
    }
  }

  Device& device() { return *device_; }

  /// A GPU before compute capability 8.9 cannot. A test goes on without what needs it, and then counts as skipped.
  bool multiplies_fp8(double least_capability = 8.9) {
    const DeviceInfo& info = device().info();
    if (!info.is_gpu() || parse_finite(info.details.at("compute_capability")) >= least_capability) return true;
    [] { GTEST_SKIP() << "this GPU is too old for the cases in FP8"; }();
    return false;
  }

  Array<float> random_floats(uint64_t key, int count, float deviation = 1) {
    return synthetic_array<float>(device(), kF32, {key, count, deviation}, 1, count);
  }

  Array<Bf16Bits> random_bf16(uint64_t key, int count, float deviation = 1, float mean = 0) {
    return synthetic_array<Bf16Bits>(device(), kBf16, {key, count, deviation, mean}, 1, count);
  }

 private:
  std::unique_ptr<Device> device_;
};

inline std::string device_name(const testing::TestParamInfo<std::string>& info) { return info.param; }

#define ON_EVERY_DEVICE(Suite) \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cpu", "portable", "cuda"), device_name)

/// For operations that have kernels with and without `wgmma`.
#define ON_EVERY_DEVICE_AND_WITHOUT_WGMMA(Suite) \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cpu", "portable", "cuda", "portable_cuda"), device_name)

#define ON_CPU_AND_CUDA(Suite) INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cpu", "cuda"), device_name)

inline testing::AssertionResult passes(const Check& check) {
  return (check.passed() ? testing::AssertionSuccess() : testing::AssertionFailure())
         << check.worst << ": error " << check.relative_error << ", bound " << check.bound;
}

}  // namespace rankbench
