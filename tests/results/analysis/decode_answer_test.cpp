#include "results/analysis/decode_answer.hpp"

#include "results/report/report.hpp"
#include "tests/support/gpu_run.hpp"
#include "tests/support/text.hpp"

namespace rankbench {
namespace {

/// Times in milliseconds; 0 for none. An arm on several GPUs makes 50 collectives a token.
Record arm(int tp, const std::string& precision, double total, double compute, Basis basis = Basis::kMeasured) {
  const std::string name = "tp" + std::to_string(tp) + ":" + precision;
  Record record{.name = "decode/m/" + name,
                .suite = "decode",
                .ranks = {0},
                .params = {{{"model", "m"}, {"arm", name}, {"tp", tp}, {"batch", 1}, {"context", 0}}},
                .basis = basis};
  if (total > 0) {
    record.samples = std::vector(9, total * 1e-3);
    record.seconds = summarize(record.samples);
  }
  if (compute > 0) record.metrics = {{"compute_seconds", compute * 1e-3}, {"collectives_per_token", tp > 1 ? 50 : 0}};
  return record;
}

Record with_samples(Record record, std::vector<double> milliseconds) {
  for (double& sample : milliseconds) sample *= 1e-3;
  record.samples = milliseconds;
  record.seconds = summarize(milliseconds);
  return record;
}

DecodeAnswer answer(const std::vector<Record>& records) { return answer_decode(gpu_run_of(records)).at(0); }
std::optional<std::string> winner(const std::vector<Record>& records) { return answer(records).for_one_user.winner; }

std::string text_of(const std::vector<Record>& records) { return render_text(gpu_run_of(records)); }

TEST(DecodeAnswer, NamesTheWinnerTheGapAndTheLatencyThatFlipsIt) {
  const DecodeAnswer result = answer({arm(1, "fp8", 2, 2), arm(2, "bf16", 2.5, 1.5)});
  EXPECT_EQ(result.for_one_user.winner, "tp1:fp8");
  EXPECT_NEAR(result.for_one_user.gap.value_or(0), 0.25, 1e-12);
  EXPECT_NEAR(result.break_even_seconds.value_or(0), 10e-6, 1e-15);
  EXPECT_EQ(
      result.sentence,
      "For one user, TP1 FP8 W8A16 is the fastest by 25%: 2.00 ms a token, against 2.50 ms for TP2 BF16. TP2 BF16 "
      "beats TP1 FP8 W8A16 only if an all-reduce adds under 10.0 us; here one adds 20.0 us. For each GPU, TP1 "
      "FP8 W8A16 serves the most by 150%: 500 tokens a second a GPU leaving out prefill, against 200 for TP2 BF16.");
}

TEST(DecodeAnswer, AnAllReduceIsNeverSaidToBeFree) {
  for (const double compute : {1.5, 1.6}) {
    EXPECT_TRUE(mentions(answer({arm(1, "fp8", 2, 2), arm(2, "bf16", 1.5, compute)}).sentence,
                         " us; here it adds too little to measure. "));
  }
}

TEST(DecodeAnswer, TwoGpusCanBeFasterForOneUserAndServeLess) {
  const DecodeAnswer result = answer({arm(1, "fp8", 19.6, 19.6), arm(2, "bf16", 12.9, 12)});
  EXPECT_EQ(result.for_one_user.winner, "tp2:bf16");
  EXPECT_EQ(result.per_gpu.winner, "tp1:fp8");
  EXPECT_NEAR(result.per_gpu.gap.value_or(0), 2 * 12.9 / 19.6 - 1, 1e-12);
  EXPECT_EQ(answer({arm(1, "fp8", 3, 3), arm(2, "bf16", 1, 1)}).per_gpu.winner, "tp2:bf16");
}

TEST(DecodeAnswer, AWinnerIsClearOfTheNoiseAndOfEveryArm) {
  const Record slower = arm(2, "bf16", 2.1, 1.5);
  EXPECT_FALSE(winner({with_samples(arm(1, "fp8", 1, 1), {1}), slower}));
  EXPECT_FALSE(winner({with_samples(arm(1, "fp8", 2, 2), {1.95, 2.05}), slower}));
  EXPECT_TRUE(winner({with_samples(arm(1, "fp8", 2, 2), {1.99, 2.01}), slower}));
  EXPECT_FALSE(winner({with_samples(arm(1, "fp8", 2, 2), {1.6, 1.7, 1.8, 1.9, 2, 2.1, 2.2, 2.3, 2.4}), slower}));
  EXPECT_FALSE(winner({arm(1, "fp8", 2, 2), arm(1, "mxfp4", 2, 2)}));

  const DecodeAnswer third =
      answer({arm(1, "fp8", 2, 2), arm(1, "fp8+w8a8", 2.05, 2.05), arm(2, "bf16", 2.1, 1.5, Basis::kProjected)});
  EXPECT_FALSE(third.for_one_user.winner);
  EXPECT_TRUE(mentions(third.sentence, "against a projected 2.10 ms for TP2 BF16, and a projection cannot settle"));
  EXPECT_EQ(third.per_gpu.winner, "tp1:fp8");
  EXPECT_EQ(third.per_gpu.basis, Basis::kMeasured);
  EXPECT_TRUE(mentions(third.sentence, "against 488 for TP1 FP8 W8A8. TP2 BF16 serves a projected 238."));
}

TEST(DecodeAnswer, RunsOfOtherStepsAskAnotherQuestion) {
  std::vector<Record> records{arm(1, "fp8", 2, 2), arm(1, "fp8", 3, 3)};
  records.back().name += "/s512";
  records.back().params.set(param::kSteps, 512);
  const std::vector<DecodeAnswer> answers = answer_decode(gpu_run_of(records));
  ASSERT_EQ(answers.size(), 2);
  EXPECT_EQ(answers.back().steps, 512);
  EXPECT_TRUE(mentions(answers.back().sentence, "Nothing to compare"));
}

TEST(DecodeAnswer, AnotherAllReduceIsNoGainOfPrecision) {
  const std::vector<Gain> gains =
      answer({arm(1, "bf16", 3, 3), arm(2, "bf16", 2, 1.5), arm(2, "bf16+nccl", 2.5, 1.5)}).gains;
  ASSERT_EQ(gains.size(), 2);
  for (const Gain& gain : gains) EXPECT_EQ(gain.from, "tp1:bf16");
}

TEST(DecodeAnswer, ShowsWhatTheProjectionWouldHaveSaidAndNoErrorOfSyntheticWeights) {
  std::vector<Record> records{arm(1, "fp8", 2, 2), arm(2, "bf16", 2.5, 1.5)};
  records.back().metrics.insert({{"projected_seconds", 2.4e-3}, {"logit_error", 0.3}, {"floor_seconds", 1e-3}});
  records.back().params.values.insert(
      {{"logit_baseline", "TP1 BF16"}, {"no_peer_all_reduce", "the group spans 2 nodes"}});
  const std::string text = text_of(records);
  for (const char* words : {"2.40 ms (-4.0%)", "40%", "because the group spans 2 nodes"})
    EXPECT_TRUE(mentions(text, words));
  EXPECT_EQ(text.find("ogit"), std::string::npos);
  records.back().params.set(param::kWeights, "checkpoint");
  EXPECT_TRUE(mentions(text_of(records), "logit error (its own text)"));
}

TEST(DecodeAnswer, SeparatesWhatPrecisionGivesFromWhatGpusGive) {
  const std::vector<Record> records{arm(1, "fp8", 2, 2), arm(2, "bf16", 2.5, 1.5, Basis::kProjected),
                                    arm(1, "bf16", 3, 3), arm(4, "bf16", 0, 1)};
  const DecodeAnswer result = answer(records);
  ASSERT_EQ(result.gains.size(), 2);
  const std::string text = text_of(records);
  EXPECT_TRUE(mentions(text, "Precision alone: TP1 FP8 W8A16 is 1.50x as fast as TP1 BF16."));
  EXPECT_TRUE(mentions(text, "More GPUs alone: TP2 BF16 is 1.20x as fast as TP1 BF16 (projected)."));
}

TEST(DecodeAnswer, PrefillGivesEachArmItsFirstTokenAndNoRival) {
  std::vector<Record> records{arm(1, "fp8", 2, 2), arm(2, "bf16", 2.5, 1.5), arm(2, "bf16", 0.1, 0.1)};
  records.back().name = "prefill/m/tp2:bf16";
  records.back().suite = "prefill";
  const DecodeAnswer result = answer(records);
  EXPECT_EQ(result.for_one_user.winner, "tp1:fp8");
  ASSERT_EQ(result.arms.size(), 2);
  EXPECT_FALSE(result.arms[0].first_token);
  EXPECT_NEAR(result.arms[1].first_token.value_or(0), 1e-4, 1e-15);
  EXPECT_TRUE(mentions(text_of(records), "add tp1:bf16 to --arms"));
}

TEST(DecodeAnswer, ShowsWhereTheWinnerChanges) {
  std::vector<Record> records;
  for (const auto& [batch, context, parallel] : {std::tuple{1, 512, 2.5}, {1, 8192, 1.6}, {8, 512, 2.1}}) {
    for (Record record :
         {arm(1, "fp8", 2, 2), arm(2, "bf16", parallel, 1, batch > 1 ? Basis::kProjected : Basis::kMeasured)}) {
      record.name += std::to_string(batch + context);
      record.params.values["batch"] = batch;
      record.params.values["context"] = context;
      records.push_back(record);
    }
  }
  const std::string text = text_of(records);
  EXPECT_TRUE(mentions(text, "1      512  TP1 FP8 W8A16 by 25%   TP1"));
  EXPECT_TRUE(mentions(text, "1     8192  TP2 BF16 by 25%        TP1"));
  EXPECT_TRUE(mentions(text, "8      512  too close (projected)  TP1 FP8 W8A16 by a projected 110%\n"));
  EXPECT_EQ(text.find("add tp1:bf16"), text.rfind("add tp1:bf16"));
}

TEST(DecodeAnswer, OnlyAProjectedGapUnderTenPercentIsTooCloseToCall) {
  for (const double total : {1.83, 2.19}) {
    const DecodeAnswer close = answer({arm(1, "fp8", 2, 2), arm(2, "bf16", total, 1.5, Basis::kProjected)});
    EXPECT_FALSE(close.for_one_user.winner);
    EXPECT_TRUE(mentions(close.sentence, "too close to call"));
    EXPECT_TRUE(winner({arm(1, "fp8", 2, 2), arm(2, "bf16", total, 1.5)}));
  }
  const DecodeAnswer clear = answer({arm(1, "fp8", 2, 2), arm(2, "bf16", 2.21, 1.5, Basis::kProjected)});
  EXPECT_TRUE(mentions(clear.sentence, "is the fastest by 10%: 2.00 ms a token, against a projected 2.21 ms"));
}

TEST(DecodeAnswer, WithoutALinkGivesTheBreakEvenAndNoWinner) {
  const DecodeAnswer result = answer({arm(1, "fp8", 2, 2), arm(2, "bf16", 0, 1.5, Basis::kProjected)});
  EXPECT_FALSE(result.for_one_user.winner || result.per_gpu.winner);
  EXPECT_TRUE(mentions(result.sentence, "No winner: TP2 BF16 has no known link. TP2 BF16 beats"));
}

TEST(DecodeAnswer, SaysWhenNoLatencyWouldFlipIt) {
  EXPECT_TRUE(mentions(answer({arm(1, "fp8", 2, 2), arm(2, "bf16", 3, 2.5)}).sentence,
                       "No all-reduce latency lets TP2 BF16 be the faster"));
}

TEST(DecodeAnswer, SharedOrWrongArmsNeverWin) {
  EXPECT_FALSE(winner({arm(1, "fp8", 0, 0, Basis::kShared), arm(2, "bf16", 0, 0, Basis::kShared)}));
  Record wrong = arm(2, "bf16", 1, 1);
  wrong.status = Status::kWrong;
  EXPECT_EQ(answer({arm(1, "fp8", 2, 2), wrong}).sentence, "No winner: TP2 BF16 gave a wrong result.");
}

TEST(DecodeAnswer, ARunThatStoppedEarlyHasNoWinner) {
  rankbench::Run run = gpu_run_of({arm(1, "fp8", 2, 2), arm(1, "bf16", 3, 3)});
  run.info.complete = false;
  const DecodeAnswer result = answer_decode(run).at(0);
  EXPECT_FALSE(result.for_one_user.winner || result.per_gpu.winner);
  EXPECT_EQ(result.sentence, "No winner: the run stopped before its end, so it may lack arms.");
  EXPECT_EQ(result.gains.size(), 1);
}

TEST(DecodeAnswer, PrefersPairsWithinANode) {
  Record across = arm(2, "bf16", 9, 1.5);
  across.params.set(param::kNodes, 2);
  EXPECT_EQ(winner({arm(1, "fp8", 2, 2), across, across, arm(2, "bf16", 1.6, 1.5)}), "tp2:bf16");
  EXPECT_EQ(winner({arm(1, "fp8", 2, 2), across}), "tp1:fp8");
}

TEST(DecodeAnswer, SetsTheBestAgainstTheRunnerUp) {
  const DecodeAnswer result =
      answer({arm(1, "bf16", 3, 3), arm(1, "fp8", 2, 2), arm(2, "bf16", 1.5, 1.2), arm(4, "bf16", 1, 0.7)});
  EXPECT_TRUE(
      mentions(result.sentence, "TP4 BF16 is the fastest by 50%: 1.00 ms a token, against 1.50 ms for TP2 BF16."));
  EXPECT_TRUE(mentions(result.sentence, "TP4 BF16 beats TP1 FP8 W8A16 only if"));
}

}  // namespace
}  // namespace rankbench
