#include "results/decode_answer.hpp"

#include "results/text_decode.hpp"
#include "tests/support/text.hpp"

namespace rankbench {
namespace {

/// Times in milliseconds; 0 for none. An arm on several GPUs makes 50 collectives a token.
Record arm(int tp, const std::string& precision, double total, double compute, Basis basis = Basis::kMeasured) {
  const std::string name = "tp" + std::to_string(tp) + ":" + precision;
  Record record{.name = "decode/m/" + name,
                .suite = "decode",
                .ranks = {0},
                .params = {{{"model", "m"}, {"arm", name}, {"tp", tp}, {"precision", precision}}},
                .basis = basis};
  if (total > 0) record.seconds = summarize({total * 1e-3});
  if (compute > 0) record.metrics = {{"compute_seconds", compute * 1e-3}, {"collectives_per_token", tp > 1 ? 50 : 0}};
  return record;
}

DecodeAnswer answer(const std::vector<Record>& records) { return answer_decode(records).at(0); }

TEST(DecodeAnswer, NamesTheWinnerTheGapAndTheLatencyThatFlipsIt) {
  const DecodeAnswer result = answer({arm(1, "fp8", 2, 2), arm(2, "bf16", 2.5, 1.5)});
  EXPECT_EQ(result.winner, "tp1:fp8");
  EXPECT_NEAR(result.gap.value_or(0), 0.25, 1e-12);
  EXPECT_NEAR(result.break_even_seconds.value_or(0), 10e-6, 1e-15);
  EXPECT_EQ(result.sentence,
            "TP1 FP8 wins (measured) with 25% more tokens a second: 2.00 ms a token against 2.50 ms for TP2 BF16. The "
            "answer flips at an all-reduce latency of 10.0 us: below it TP2 BF16 wins, above it TP1 FP8 (here one "
            "costs 20.0 us).");
  EXPECT_EQ(answer({arm(1, "fp8", 2, 2), arm(2, "bf16", 1.6, 1.5)}).winner, "tp2:bf16");
}

TEST(DecodeAnswer, SeparatesWhatPrecisionGivesFromWhatGpusGive) {
  const std::vector<Record> records{arm(1, "fp8", 2, 2), arm(2, "bf16", 2.5, 1.5, Basis::kProjected),
                                    arm(1, "bf16", 3, 3), arm(4, "bf16", 0, 1)};
  const DecodeAnswer result = answer(records);
  ASSERT_EQ(result.gains.size(), 2);
  const std::string text = render_decode(result, true);
  EXPECT_TRUE(mentions(text, "Precision alone: TP1 FP8 is 1.50x as fast as TP1 BF16."));
  EXPECT_TRUE(mentions(text, "More GPUs alone: TP2 BF16 is 1.20x as fast as TP1 BF16 (projected)."));
}

TEST(DecodeAnswer, PrefillGivesEachArmItsFirstTokenAndNoRival) {
  std::vector<Record> records{arm(1, "fp8", 2, 2), arm(2, "bf16", 2.5, 1.5), arm(2, "bf16", 0.1, 0.1)};
  records.back().name = "prefill/m/tp2:bf16";
  records.back().suite = "prefill";
  const DecodeAnswer result = answer(records);
  EXPECT_EQ(result.winner, "tp1:fp8");
  ASSERT_EQ(result.arms.size(), 2);
  EXPECT_FALSE(result.arms[0].first_token);
  EXPECT_NEAR(result.arms[1].first_token.value_or(0), 1e-4, 1e-15);
  EXPECT_TRUE(mentions(render_decode(result, true), "add tp1:bf16 to --arms"));
}

TEST(DecodeAnswer, ShowsWhereTheWinnerChanges) {
  std::vector<Record> records;
  for (const auto& [batch, context, parallel] : {std::tuple{1, 512, 2.5}, {1, 8192, 1.6}, {8, 512, 2.1}}) {
    for (Record record :
         {arm(1, "fp8", 2, 2), arm(2, "bf16", parallel, 1, batch > 1 ? Basis::kProjected : Basis::kMeasured)}) {
      record.name += std::to_string(batch + context);
      record.params.values.insert({{"batch", batch}, {"context", context}});
      records.push_back(record);
    }
  }
  EXPECT_TRUE(mentions(render_winners(answer_decode(records)),
                       "         context 512            context 8192\n"
                       "batch 1  TP1 FP8 by 25%         TP2 BF16 by 25%\n"
                       "batch 8  too close (projected)  -\n"));
}

TEST(DecodeAnswer, OnlyAProjectedGapUnderTenPercentIsTooCloseToCall) {
  for (const double total : {1.83, 2.19}) {
    const DecodeAnswer close = answer({arm(1, "fp8", 2, 2), arm(2, "bf16", total, 1.5, Basis::kProjected)});
    EXPECT_FALSE(close.winner);
    EXPECT_TRUE(mentions(close.sentence, "too close to call"));
    EXPECT_TRUE(answer({arm(1, "fp8", 2, 2), arm(2, "bf16", total, 1.5)}).winner);
  }
  const DecodeAnswer clear = answer({arm(1, "fp8", 2, 2), arm(2, "bf16", 2.21, 1.5, Basis::kProjected)});
  EXPECT_TRUE(mentions(clear.sentence, "TP1 FP8 wins (projected)"));
}

TEST(DecodeAnswer, WithoutALinkGivesTheBreakEvenAndNoWinner) {
  const DecodeAnswer result = answer({arm(1, "fp8", 2, 2), arm(2, "bf16", 0, 1.5, Basis::kProjected)});
  EXPECT_FALSE(result.winner);
  EXPECT_TRUE(mentions(result.sentence, "No winner: TP2 BF16 has no known link. The answer flips at"));
}

TEST(DecodeAnswer, SaysWhenNoLatencyWouldFlipIt) {
  EXPECT_TRUE(mentions(answer({arm(1, "fp8", 2, 2), arm(2, "bf16", 3, 2.5)}).sentence,
                       "No all-reduce latency lets TP2 BF16 win"));
}

TEST(DecodeAnswer, SharedOrWrongArmsNeverWin) {
  EXPECT_FALSE(answer({arm(1, "fp8", 0, 0, Basis::kShared), arm(2, "bf16", 0, 0, Basis::kShared)}).winner);
  Record wrong = arm(2, "bf16", 1, 1);
  wrong.status = Status::kWrong;
  EXPECT_EQ(answer({arm(1, "fp8", 2, 2), wrong}).sentence, "No winner: TP2 BF16 gave a wrong result.");
}

TEST(DecodeAnswer, PrefersPairsWithinANode) {
  Record across = arm(2, "bf16", 9, 1.5);
  across.params.values["nodes"] = 2;
  EXPECT_EQ(answer({arm(1, "fp8", 2, 2), across, across, arm(2, "bf16", 1.6, 1.5)}).winner, "tp2:bf16");
  EXPECT_EQ(answer({arm(1, "fp8", 2, 2), across}).winner, "tp1:fp8");
}

TEST(DecodeAnswer, SetsTheBestOnOneGpuAgainstTheBestOnSeveral) {
  const DecodeAnswer result =
      answer({arm(1, "bf16", 3, 3), arm(1, "fp8", 2, 2), arm(2, "bf16", 1.5, 1.2), arm(4, "bf16", 1, 0.7)});
  EXPECT_TRUE(mentions(result.sentence, "TP4 BF16 wins (measured) with 100% more"));
  EXPECT_TRUE(mentions(result.sentence, "for TP1 FP8"));
}

}  // namespace
}  // namespace rankbench
