#include <set>

#include "kernels/device/autotune.hpp"
#include "kernels/device/device.hpp"
#include "suites/kernels/gemm_workload.hpp"
#include "suites/runner/runner.hpp"
#include "suites/training/rows.hpp"
#include "tests/support/device_test.hpp"
#include "tests/support/text.hpp"

namespace rankbench {
namespace {

/// Every device takes the CPU's small cases, checked and not timed.
class PrecisionSuites : public DeviceTest {
 protected:
  std::map<std::string, Record> run_all(const Suite& suite, Drill::Kind drill = Drill::Kind::kNone,
                                        const std::string& provider = "") {
    const Group world = Group::world();
    Teams teams(world, {0}, device());
    Watchdog watchdog(world, 120, [](const std::string& message) { ADD_FAILURE() << message; });
    Bench bench{{options_, {device().info().is_gpu(), 1}, device(), 0, false}, world, watchdog, teams};
    std::vector<Case> cases = suite.cases(options_, {});
    std::erase_if(cases, [&](const Case& item) { return !provider.empty() && item.provider != provider; });
    suite.vet(cases, bench);
    std::map<std::string, Record> records;
    for (const Case& item : cases) records[item.name] = CaseRun(bench, suite, item, drill).run(0);
    return records;
  }

  /// By cuBLASLt's manual, and not by what the code under test says of itself.
  bool is_beyond_gpu(const Record& record) {
    if (!device().info().is_gpu() || record.provider == "native") return false;
    const double capability = parse_finite(device().info().details.at("compute_capability")).value();
    const std::string format = record.params.text("format");
    if (format == "bf16") return false;
    if (format == "fp8" || format == "e5m2") return !multiplies_fp8();
    if (format == "mxfp8" || format == "nvfp4") return capability < 10;
    return format == "mxfp4" || capability != 9;
  }

  void expect_all(const Suite& suite, Status status, size_t count) {
    const auto records = run_all(suite, status == Status::kWrong ? Drill::Kind::kCorrupt : Drill::Kind::kNone);
    EXPECT_EQ(records.size(), count);
    for (const auto& [name, record] : records) {
      EXPECT_EQ(record.status, is_beyond_gpu(record) ? Status::kSkipped : status) << name << ": " << record.reason;
    }
  }

  void name_every_recipe() {
    for (const Recipe& recipe : kRecipes) options_.lists["recipes"].emplace_back(recipe.name);
  }

  RunOptions options_;
};

TEST_P(PrecisionSuites, CastsAndNormsPassAndCatchDamage) {
  options_.lists["shapes"] = {"130x1040"};
  for (const Status status : {Status::kOk, Status::kWrong}) {
    expect_all(*make_suite("cast"), status, 23);
    expect_all(*make_suite("norm"), status, 22);
  }
}

TEST_P(PrecisionSuites, NormsTakeTheNarrowestAndWidestRowsAndSkipOthers) {
  options_.lists["recipes"] = {"bf16", "fp8-row", "nvfp4"};
  options_.lists["shapes"] = {"1x16", "3000x48", "5x16384"};
  expect_all(*make_suite("norm"), Status::kOk, 24);
  options_.lists["shapes"] = {"4x24", "4x16400"};
  expect_all(*make_suite("norm"), Status::kSkipped, 16);
}

TEST_P(PrecisionSuites, GemmsPassInEveryRecipeAndPassAndCatchDamage) {
  name_every_recipe();
  options_.lists["gemm-shapes"] = {"384x640x528"};
  expect_all(*make_suite("gemm"), Status::kOk, 30);
  options_.lists["recipes"] = {"bf16", "fp8-block"};
  expect_all(*make_suite("gemm"), Status::kWrong, 6);
}

TEST_P(PrecisionSuites, DecodesKernelsProvideMatvecAndMoeInTheirFormatsAndCatchDamage) {
  options_.lists = {{"shapes", {"300x256"}}, {"tokens", {"1", "5"}}, {"moe-shapes", {"6x2x96x64", "1x1x32x32"}}};
  for (const char* suite : {"matvec", "moe"}) {
    for (const Drill::Kind drill : {Drill::Kind::kNone, Drill::Kind::kCorrupt}) {
      const auto records = run_all(*make_suite(suite), drill, kDecodeProvider);
      EXPECT_EQ(records.size(), 6) << suite;
      for (const auto& [name, record] : records)
        EXPECT_EQ(record.status, drill == Drill::Kind::kNone ? Status::kOk : Status::kWrong)
            << name << ": " << record.reason;
    }
  }
}

TEST_P(PrecisionSuites, GroupedGemmsCountEveryTokenOnce) {
  for (const auto& [name, record] : run_all(*make_suite("grouped_gemm"))) {
    EXPECT_EQ(record.status, is_beyond_gpu(record) ? Status::kSkipped : Status::kOk) << name << ": " << record.reason;
    if (record.status != Status::kOk) continue;
    EXPECT_EQ(record.flops, 2 * 4 * 64 * 176 * 256) << name;
  }
}

TEST_P(PrecisionSuites, GemmLayoutsAreCheckedOrRefusedWithTheLibrarysAnswer) {
  options_.lists["recipes"] = {"bf16", "fp8"};
  options_.lists["gemm-shapes"] = {"32x1024x512"};
  for (const auto& [name, record] : run_all(*make_suite("layouts"))) {
    const bool accepted = record.params[param::kAlgorithms] > 0;
    EXPECT_EQ(record.status, accepted ? Status::kOk : Status::kSkipped) << name << ": " << record.reason;
    EXPECT_TRUE(accepted || (record.params.text("format") == "fp8" && mentions(record.reason, "status"))) << name;
    EXPECT_TRUE(accepted || !name.ends_with("/TN") || is_beyond_gpu(record)) << name;
  }
}

TEST_P(PrecisionSuites, EveryGemmScheduleGivesTheSameExactSums) {
  constexpr int kGroups = 5;
  constexpr int kSize = 64;
  constexpr int kArea = kSize * kSize;
  std::vector<Bf16Bits> values(2 * kGroups * kArea);
  for (size_t i = 0; i < values.size(); ++i) values[i] = float_to_bf16(static_cast<float>(random_bits(1, i) % 3) - 1);
  std::vector<double> expected(kGroups * kArea);
  for (int i = 0; i < kGroups * kArea; ++i) {
    const int right = (kGroups + i / kArea) * kArea + i % kSize * kSize;
    for (int k = 0; k < kSize; ++k)
      expected[i] += bf16_to_float(values[i / kSize * kSize + k]) * bf16_to_float(values[right + k]);
  }
  const Array<Bf16Bits> operands(device(), values);
  const Array<Bf16Bits> out(device(), kGroups * kArea);
  GroupedGemm op;
  for (int group = 0; group < kGroups; ++group) {
    op.groups.push_back({plain_tensor(operands.data() + group * kArea, kSize, kSize),
                         plain_tensor(operands.data() + (kGroups + group) * kArea, kSize, kSize),
                         out.data() + group * kArea});
  }
  for (const Schedule schedule : {Schedule::kLoop, Schedule::kStreams, Schedule::kBatched, Schedule::kExperts}) {
    if (schedule != Schedule::kLoop && !device().info().is_gpu()) continue;
    if (schedule == Schedule::kExperts && device().info().details.at("compute_capability") != "9.0") continue;
    op.schedule = schedule;
    const Launch launch = device().record({device().prepare(op)});
    out.fill_bytes(0xFF);
    launch();
    EXPECT_EQ(widen(out.download()), expected);
  }
  std::swap(op.groups[1], op.groups[2]);
  for (const Schedule schedule : {Schedule::kBatched, Schedule::kExperts}) {
    op.schedule = schedule;
    EXPECT_THROW(device().prepare(op), Unsupported);
  }
}

TEST_P(PrecisionSuites, UnevenFp8GroupsGiveExactSumsUnderBothScales) {
  if (!multiplies_fp8()) return;
  constexpr int kCols = 144;
  constexpr int kOutputs = 208;
  constexpr int kTokens = 464;
  std::vector<uint8_t> codes((kTokens + 3 * kOutputs) * kCols);
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = float_to_e4m3(static_cast<float>(random_bits(1, i) % 3) - 1);
  const Array<uint8_t> operands(device(), codes);
  const Array<float> scales(device(), std::vector<float>{0.25F, 0, 0, 0, 8});
  const Array<Bf16Bits> out(device(), kTokens * kOutputs);
  const bool is_hopper = device().info().is_gpu() && device().info().details.at("compute_capability") == "9.0";
  GroupedGemm op{.schedule = is_hopper ? Schedule::kExperts : Schedule::kLoop};
  std::vector<double> expected(kTokens * kOutputs);
  int first = 0;
  for (const int tokens : {16, 400, 48}) {
    const int weights = kTokens + static_cast<int>(op.groups.size()) * kOutputs;
    op.groups.push_back({{kPlainFp8, tokens, kCols, operands.data() + first * kCols, nullptr, scales.data()},
                         {kPlainFp8, kOutputs, kCols, operands.data() + weights * kCols, nullptr, scales.data() + 4},
                         out.data() + first * kOutputs});
    for (int i = first * kOutputs; i < (first + tokens) * kOutputs; ++i) {
      for (int k = 0; k < kCols; ++k)
        expected[i] += 2 * e4m3_to_float(codes[i / kOutputs * kCols + k]) *
                       e4m3_to_float(codes[(weights + i % kOutputs) * kCols + k]);
    }
    first += tokens;
  }
  device().run(op);
  EXPECT_EQ(widen(out.download()), expected);
}

ON_CPU_AND_CUDA(PrecisionSuites);

TEST(Passes, ReadBf16InPlaceAndGiveWeightsTiles) {
  const auto summary = [](const char* recipe, const char* pass) {
    const auto [left, right] = [](const Gemm& op) {
      return std::pair(op.left, op.right);
    }(gemm_of_pass(Recipe::named(recipe), {1, 2, 3}, pass));
    return std::tuple(left.rows, right.rows, left.cols, left.transposed, right.transposed, right.recipe.scaling);
  };
  EXPECT_EQ(summary("bf16", "forward"), std::tuple(1, 2, 3, false, false, Scaling::kNone));
  EXPECT_EQ(summary("bf16", "dgrad"), std::tuple(1, 3, 2, false, true, Scaling::kNone));
  EXPECT_EQ(summary("bf16", "wgrad"), std::tuple(2, 3, 1, true, true, Scaling::kNone));
  EXPECT_EQ(summary("fp8-block", "dgrad"), std::tuple(1, 3, 2, false, false, Scaling::kTile));
  EXPECT_EQ(summary("fp8-block", "wgrad"), std::tuple(2, 3, 1, false, false, Scaling::kBlock));
}

TEST(AllShapes, AreTheModelsOwn) {
  RunOptions options;
  options.all_shapes = true;
  std::set<std::string> names;
  for (const char* suite : {"gemm", "grouped_gemm", "cast", "norm"}) {
    for (const Case& item : make_suite(suite)->cases(options, {.on_gpus = true})) names.insert(item.name);
  }
  for (const char* name :
       {"gemm/nvfp4/1024x6144x4096", "gemm/fp8/8192x2304x16384/dgrad", "gemm/bf16/2048x8192x3696/wgrad",
        "gemm/e5m2-row/4096x37888x3584", "gemm/fp8/1024x4096x512", "grouped_gemm/fp8/32x4096x4096x7168/uneven/wgrad",
        "grouped_gemm/bf16/1x512x8192x16384", "cast/mxfp4/1024x3584/from", "norm/layer/bf16/8192x16384/backward"}) {
    EXPECT_TRUE(names.contains(name)) << name;
  }
}

}  // namespace
}  // namespace rankbench
