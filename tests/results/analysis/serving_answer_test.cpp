#include "results/analysis/serving_answer.hpp"

#include <gtest/gtest.h>

#include "tests/support/gpu_run.hpp"
#include "tests/support/text.hpp"

namespace rankbench {
namespace {

/// Under limits of 20 ms and 500 ms.
Record served(const char* arm, int concurrency, double rate, double tpot, double ttft = 0.1, const Params& more = {}) {
  Record record{.suite = "serve",
                .params = more.with({{"model", "m"},
                                     {"arm", arm},
                                     {"input", 2000},
                                     {"output", 500},
                                     {"chunk", 2048},
                                     {"listed", false},
                                     {"concurrency", concurrency},
                                     {param::kTpotLimit.key, 0.02},
                                     {param::kTtftLimit.key, 0.5}})};
  record.set(metric::kOutputTokensPerSecondPerGpu, rate);
  record.set(metric::kTpotP99Seconds, tpot);
  record.set(metric::kTtftP99Seconds, ttft);
  record.set(metric::kRequests, 100);
  return record;
}

TEST(ServingAnswer, NamesTheArmItsLoadItsLimitAndTheRunnerUp) {
  const std::vector records{served("tp2:bf16", 128, 3000, 0.019), served("tp1:fp8+w8a8", 96, 4400, 0.021),
                            served("tp1:fp8+w8a8", 80, 4000, 0.02), served("tp1:fp8+w8a8", 40, 3000, 0.012)};
  const ServingAnswer answer = answer_serving(gpu_run_of(records)).at(0);
  EXPECT_TRUE(answer.has_winner);
  EXPECT_EQ(
      answer.sentence,
      "Serve TP1 FP8 W8A8 at 80 requests in flight: 4000 output tokens a second a GPU, with a p99 of 20.0 ms a token "
      "and "
      "100 ms to the first. The limit of 20.0 ms a token binds. TP2 BF16 at 128 requests in flight is 25% behind, with "
      "3000 output tokens a second a GPU.");
}

TEST(ServingAnswer, FindsWhatBinds) {
  const auto binding = [](const std::vector<Record>& records) {
    return answer_serving(gpu_run_of(records)).at(0).arms.at(0).binding_limit;
  };
  const char* arm = "tp1:bf16";
  EXPECT_EQ(binding({served(arm, 8, 900, 0.019), served(arm, 16, 1500, 0.0199, 0.6)}), "ttft");
  EXPECT_EQ(binding({served(arm, 8, 900, 0.01, 0.1, {{{"full_of", "memory"}, {"searched", true}}})}), "memory");
  EXPECT_EQ(binding({served(arm, 8, 900, 0.0199, 0.1, {{{"searched", true}}})}), "tpot");
  EXPECT_EQ(binding({served(arm, 8, 900, 0.0199)}), std::nullopt);
}

TEST(ServingAnswer, HasNoWinnerThatIsNotClearOrIsOverALimit) {
  std::vector records{served("tp1:fp8", 8, 1000, 0.01), served("tp2:bf16", 16, 950, 0.01)};
  EXPECT_TRUE(answer_serving(gpu_run_of(records)).at(0).has_winner);
  records[1].basis = Basis::kProjected;
  EXPECT_FALSE(answer_serving(gpu_run_of(records)).at(0).has_winner);
  EXPECT_TRUE(mentions(answer_serving(gpu_run_of(records)).at(0).sentence, "a projected 950"));

  records = {served("tp1:fp8", 1, 30, 0.03), served("tp2:bf16", 1, 20, 0.01, 0.6), served("tp4:bf16", 1, 99, 0.01)};
  records[2].status = Status::kWrong;
  records[2].reason = "it is off";
  const ServingAnswer answer = answer_serving(gpu_run_of(records)).at(0);
  EXPECT_FALSE(answer.has_winner);
  EXPECT_TRUE(mentions(answer.sentence, "No arm meets the limits. The nearest is TP2 BF16 at 1 request in flight"));
  EXPECT_TRUE(mentions(answer.sentence, "TP4 BF16 is left out: it is off."));
}

TEST(ServingAnswer, ASearchThatStoppedEarlyConcludesNothing) {
  const auto stopped_at = [](double tpot) {
    rankbench::Run run = gpu_run_of({served("tp2:bf16", 74, 3100, tpot, 0.1, {{{"searched", true}}})});
    run.info.complete = false;
    return answer_serving(run).at(0);
  };
  for (const double tpot : {0.012, 0.026}) {
    const ServingAnswer answer = stopped_at(tpot);
    EXPECT_FALSE(answer.has_winner || answer.arms.at(0).binding_limit);
    EXPECT_TRUE(answer.sentence.starts_with("No winner: the run stopped before its end")) << answer.sentence;
    EXPECT_TRUE(mentions(answer.sentence, "is TP2 BF16 at 74 requests in flight"));
  }
}

TEST(ServingAnswer, NamesTheLoadAtWhichAnArmFailed) {
  std::vector records{served("tp1:fp8", 8, 1000, 0.01), served("tp2:bf16", 8, 600, 0.005),
                      served("tp2:bf16", 32, 0, 0)};
  records[2].status = Status::kError;
  records[2].reason = "out of memory";
  EXPECT_TRUE(mentions(answer_serving(gpu_run_of(records)).at(0).sentence,
                       "TP2 BF16 is left out at 32 in flight: out of memory."));
}

}  // namespace
}  // namespace rankbench
