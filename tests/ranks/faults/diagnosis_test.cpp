#include "ranks/faults/diagnosis.hpp"

#include <gtest/gtest.h>

#include "core/random.hpp"
#include "tests/support/text.hpp"

namespace rankbench {
namespace {

using Ranks = std::vector<int>;

constexpr double kTimeout = 10;

/// Four ranks on two hosts, in pairs, all a little past the deadline.
std::vector<RankState> overdue(Activity activity) {
  std::vector<RankState> states(4, {.phase = "case, timing", .activity = activity, .seconds = kTimeout + 0.1});
  for (int rank = 0; rank < 4; ++rank) states[rank].team = rank / 2 * 2;
  return states;
}

Diagnosis diagnose(const std::vector<RankState>& states) {
  return diagnose(states, {"n1", "n1", "n2", "n2"}, kTimeout);
}

Ending ending_of(const std::vector<RankState>& states) { return diagnose(states).ending.value_or(Ending{"none"}); }

TEST(Diagnosis, NamesTheRankThatWorksAndNotThoseThatWait) {
  std::vector<RankState> states = overdue(Activity::kWaiting);
  states[2].activity = Activity::kInCollective;
  states[3].activity = Activity::kWorking;
  EXPECT_EQ(ending_of(states).suspects, Ranks{3});
  EXPECT_EQ(ending_of(states).reason,
            "rank 3 on n2 is stuck in 'case, timing' past the deadline of 10 s; ranks 0-2 only wait");
}

TEST(Diagnosis, AbortsOnlyTheCollectiveThatHung) {
  std::vector<RankState> states = overdue(Activity::kWaiting);
  states[2].activity = Activity::kInCollective;
  const Diagnosis diagnosis = diagnose(states);
  EXPECT_FALSE(diagnosis.ending);
  ASSERT_EQ(diagnosis.call_offs.size(), 1U);
  EXPECT_EQ(diagnosis.call_offs[0].ranks, (Ranks{2, 3}));
  EXPECT_TRUE(diagnosis.call_offs[0].interruption.by_deadline);
}

TEST(Diagnosis, BlamesNoLinkWhileAMemberIsSilentOrStillHasTime) {
  std::vector<RankState> states = overdue(Activity::kInCollective);
  states[1].silence = 5;
  states[3] = {.activity = Activity::kWorking, .seconds = 1, .team = 2};
  EXPECT_TRUE(diagnose(states).call_offs.empty());
  EXPECT_FALSE(diagnose(states).ending);
  states[1].silence = kTimeout + 0.1;
  EXPECT_EQ(ending_of(states).suspects, Ranks{1});
}

TEST(Diagnosis, NamesWhoeverAnAbortDoesNotFree) {
  std::vector<RankState> states = overdue(Activity::kInCollective);
  for (RankState& state : states) state.tripped = true;
  EXPECT_FALSE(diagnose(states).ending);
  for (RankState& state : states) state.seconds += abort_grace(kTimeout, Activity::kWorking);
  EXPECT_FALSE(diagnose(states).ending) << "queued collectives take time to drain";
  states[1].activity = Activity::kWorking;
  EXPECT_EQ(ending_of(states).suspects, Ranks{1});
  for (RankState& state : states) state.seconds += abort_grace(kTimeout, Activity::kInCollective);
  states[0].activity = states[1].activity = Activity::kWaiting;
  EXPECT_EQ(ending_of(states).suspects, (Ranks{2, 3}));
  states[2].activity = Activity::kWaiting;
  EXPECT_EQ(ending_of(states).suspects, Ranks{3});
}

TEST(Diagnosis, SparesARankThatTheLauncherKilledAfterTheFirst) {
  std::vector<RankState> states(4);
  states[2].silence = 1.6;
  states[3].silence = 0.6;
  EXPECT_EQ(diagnose(states).if_killed.value_or(Ending{}).suspects, Ranks{2});
  states[3].silence = 1.5;
  EXPECT_EQ(diagnose(states).if_killed.value_or(Ending{}).suspects, (Ranks{2, 3}));
}

TEST(Diagnosis, PassesOneMembersFailureToItsTeamAlone) {
  std::vector<RankState> states = overdue(Activity::kInCollective);
  for (RankState& state : states) state.seconds = 0;
  states[0].tripped = true;
  states[0].interruption = {"no memory"};
  const std::vector<CallOff> call_offs = diagnose(states).call_offs;
  ASSERT_EQ(call_offs.size(), 1U);
  EXPECT_EQ(call_offs[0].ranks, Ranks{1});
  EXPECT_EQ(call_offs[0].interruption.reason, "no memory");
}

TEST(Diagnosis, NamesAllWhenAllWaitForMpi) {
  EXPECT_EQ(ending_of(overdue(Activity::kWaiting)).suspects, (Ranks{0, 1, 2, 3}));
}

TEST(Diagnosis, TellsACancelFromTheSigtermThatFollowsADeath) {
  std::vector<RankState> states(4);
  states[1].signal = "SIGTERM";
  EXPECT_FALSE(diagnose(states).ending);
  EXPECT_TRUE(diagnose(states).if_killed);
  states[1].since_signal = 0.6;
  EXPECT_TRUE(mentions(ending_of(states).reason, "the job got SIGTERM"));
  EXPECT_EQ(ending_of(states).suspects, Ranks{});
  states[2].silence = 1.6;
  EXPECT_EQ(ending_of(states).suspects, Ranks{2});
  states[0].just_thawed = true;
  EXPECT_EQ(ending_of(states).suspects, Ranks{0});
}

TEST(Diagnosis, NamesARankThatCannotGoOn) {
  std::vector<RankState> states(4, {.phase = "starting"});
  states[2].fatal = "no more";
  EXPECT_EQ(ending_of(states), (Ending{"rank 2 on n2 failed in 'starting': no more", {2}}));
}

TEST(Diagnosis, NeverActsBeforeADeadlineHoweverBusyTheRanks) {
  for (uint64_t seed = 0; seed < 2000; ++seed) {
    std::vector<RankState> states = overdue(Activity::kWorking);
    uint64_t draw = 0;
    for (RankState& state : states) {
      state.activity = static_cast<Activity>(random_bits(seed, draw++) % 3);
      state.seconds = kTimeout * random_fraction(seed, draw++);
      state.silence = kTimeout * random_fraction(seed, draw++);
      // A wait is another rank's time, and may be long as long as that rank works.
      if (&state != states.data() && state.activity == Activity::kWaiting) state.seconds *= 3;
    }
    const Diagnosis diagnosis = diagnose(states);
    EXPECT_TRUE(!diagnosis.ending && diagnosis.call_offs.empty()) << seed;
  }
}

TEST(Diagnosis, ConnectingHasADeadlineThatGrowsWithTheGroup) {
  EXPECT_EQ(patience_to_connect(2), 1);
  EXPECT_GT(120 * patience_to_connect(8), 3 * 55);
  EXPECT_GT(120 * patience_to_connect(4096), 3 * 150);
  for (const Activity activity : {Activity::kInCollective, Activity::kWorking}) {
    std::vector<RankState> states = overdue(activity);
    for (RankState& state : states) state.patience = 2;
    EXPECT_FALSE(diagnose(states).ending);
    EXPECT_TRUE(diagnose(states).call_offs.empty());
    for (RankState& state : states) state.seconds += kTimeout;
    const Diagnosis late = diagnose(states);
    EXPECT_TRUE(mentions(late.ending ? late.ending->reason : late.call_offs.at(0).interruption.reason, " 20 s"));
  }
}

}  // namespace
}  // namespace rankbench
