#include <gtest/gtest.h>

#include "core/random.hpp"
#include "core/statistics.hpp"
#include "decode/serving/ledger.hpp"

namespace rankbench {
namespace {

/// Two slots and a chunk of 6, which leaves 4 tokens a pass for prompts.
Scheduler hand_worked() {
  return {[](int64_t request) {
            return std::vector<Lengths>{{3, 2}, {6, 3}, {2, 1}, {5, 2}, {9, 9}, {9, 9}, {9, 9}}.at(request);
          },
          2, 6};
}

TEST(Scheduler, FollowsAHandWorkedTrace) {
  // A turn is {request, slot, position, tokens, gives a token, is the last}.
  const std::vector<std::pair<std::vector<Turn>, std::vector<Turn>>> expected{
      {{}, {{0, 0, 0, 3, true, false}, {1, 1, 0, 1, false, false}}},
      {{{0, 0, 3, 1, true, true}}, {{1, 1, 1, 4, false, false}}},
      {{}, {{1, 1, 5, 1, true, false}, {2, 0, 0, 2, true, true}}},
      {{{1, 1, 6, 1, true, false}}, {{3, 0, 0, 4, false, false}}},
      {{{1, 1, 7, 1, true, true}}, {{3, 0, 4, 1, true, false}}},
      {{{3, 0, 5, 1, true, true}}, {{4, 1, 0, 4, false, false}}}};
  Scheduler scheduler = hand_worked();
  for (const auto& [steps, prompts] : expected) {
    const ServingPass pass = scheduler.next();
    EXPECT_EQ(pass.steps, steps);
    EXPECT_EQ(pass.prompts, prompts);
  }
}

TEST(Ledger, GivesTheHandWorkedLatencies) {
  Scheduler scheduler = hand_worked();
  Ledger ledger(2, 2, 1e9);
  // The passes end at 1, 3, 7, 15, 31 and 63 s. Request 2 arrives at 3, and request 3 at 7.
  for (const double seconds : {1, 2, 4, 8, 16, 32, 64}) {
    EXPECT_EQ(ledger.is_complete(), seconds == 64);
    ledger.add(scheduler.next(), seconds);
  }
  const Served& served = ledger.served();
  EXPECT_EQ(served.ttfts, (std::vector{4.0, 24.0}));
  EXPECT_EQ(served.tpots, std::vector{32.0});
  EXPECT_EQ(served.lifetimes, (std::vector{4.0, 56.0}));
  EXPECT_EQ(served.gaps, (std::map<double, int64_t>{{2, 1}, {8, 1}, {16, 1}, {32, 1}}));
  EXPECT_EQ(std::tuple(served.seconds, served.output_tokens, served.ended_requests), std::tuple(63, 8, 4));
  EXPECT_EQ(std::pair(served.gap_at(0.5), served.gap_at(0.99)), std::pair(8.0, 32.0));
}

TEST(Ledger, FollowsALongRequestToItsEndOnceItIsClosed) {
  Scheduler scheduler([](int64_t request) { return Lengths{1, request == 2 ? 50 : 2}; }, 2, 6);
  Ledger ledger(2, 100, 3);
  while (!ledger.is_complete()) ledger.add(scheduler.next(), 1);
  EXPECT_EQ(ledger.served().lifetimes, (std::vector{2.0, 50.0}));
}

TEST(Scheduler, GivesEveryTokenOnceAndInOrderWithinTheChunk) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    const auto draw = [&](int index, int most) { return 1 + static_cast<int>(random_bits(seed, index) % most); };
    const Lengths mean{draw(0, 60), draw(1, 20)};
    const int slots = draw(2, 9);
    const int chunk = slots + draw(3, 40);
    const LengthsOf lengths = lengths_around(mean, seed);
    Scheduler scheduler(lengths, slots, chunk);
    std::map<int64_t, Lengths> done;
    while (scheduler.arrivals() < 5 * slots) {
      const ServingPass pass = scheduler.next();
      ASSERT_LE(slots + pass.prompt_tokens(), chunk);
      std::set<int> used;
      for (const auto* turns : {&pass.steps, &pass.prompts}) {
        for (const Turn& turn : *turns) {
          Lengths& own = done[turn.request];
          const Lengths wanted = lengths(turn.request);
          ASSERT_TRUE(used.insert(turn.slot).second);
          ASSERT_EQ(turn.position, std::exchange(own.input, own.input + turn.tokens));
          ASSERT_EQ(turn.gives_token, own.input >= wanted.input);
          own.output += turn.gives_token ? 1 : 0;
          ASSERT_EQ(turn.is_last, own.output == wanted.output);
          ASSERT_LE(std::abs(wanted.input - mean.input), 0.2 * mean.input);
          ASSERT_LT(own.input, longest_around(mean).input + longest_around(mean).output);
        }
      }
    }
  }
}

TEST(Scheduler, StartsInASteadyStateThatObeysLittlesLaw) {
  constexpr int kSlots = 64;
  std::vector<Lengths> skewed{{100, 10}, {100, 10}, {3000, 20}, {200, 400}};
  sort_by_prefill(skewed);
  // In the skewed mix a few long requests make most of the tokens, so a hundred requests are a poorer sample.
  const std::pair<LengthsOf, double> mixes[] = {{lengths_around({2000, 500}, 1), 0.03},
                                                {lengths_among(skewed, 1), 0.06}};
  for (const auto& [lengths, sampling_error] : mixes) {
    const auto serve = [&](int requests) {
      Scheduler scheduler = Scheduler::in_steady_state(lengths, kSlots, 2048);
      Ledger ledger(kSlots, requests, 1e9);
      while (!ledger.is_complete()) {
        const ServingPass pass = scheduler.next();
        ledger.add(pass, 9e-3 + 15e-6 * pass.prompt_tokens());
      }
      return ledger.served();
    };
    const auto rate = [](const Served& served) { return static_cast<double>(served.output_tokens) / served.seconds; };
    const Served whole = serve(5000);
    EXPECT_NEAR(static_cast<double>(whole.ended_requests) / whole.seconds * summarize(whole.lifetimes).mean, kSlots,
                0.02 * kSlots);
    EXPECT_NEAR(rate(serve(100)) / rate(whole), 1, sampling_error);
  }
}

}  // namespace
}  // namespace rankbench
