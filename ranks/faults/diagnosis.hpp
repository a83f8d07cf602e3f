// What is wrong with a job, from what each rank last said of itself. A pure function.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ranks/faults/breaker.hpp"

namespace rankbench {

enum class Activity {
  kWorking,       // on its own
  kWaiting,       // for a control message
  kInCollective,  // of its team's communicator
};

/// A heartbeat.
struct RankState {
  std::string phase;
  Activity activity = Activity::kWorking;
  double seconds = 0;    // in this phase or, if it is waiting, in this wait
  double patience = 1;   // how many times the usual deadline this phase has
  int team = -1;         // its team's first rank while it works with one
  int connection = 0;    // tells apart the teams that have had that first rank
  bool tripped = false;  // whether the team's work is called off on this rank
  Interruption interruption;
  std::string fatal;   // an error that the rank cannot go on from
  std::string signal;  // one that asks the job to stop
  double since_signal = 0;
  double silence = 0;        // seconds since this was heard, which its receiver counts
  bool just_thawed = false;  // on rank 0: it was itself frozen past the limit of silence, until moments ago
};

std::string serialize(const RankState& state);
RankState deserialize_state(const std::string& bytes);

struct Ending {
  std::string reason;  // completes "stopped because"
  std::vector<int> suspects;
  std::string advice;

  bool operator==(const Ending&) const = default;
};

struct CallOff {
  std::vector<int> ranks;
  int connection = 0;
  Interruption interruption;
};

struct Diagnosis {
  std::optional<Ending> ending;
  std::optional<Ending> if_killed;  // too soon to act on, but the best account if a launcher kills the job now
  std::vector<CallOff> call_offs;
};

/// How long a rank may be silent before it counts as lost, and how long it has to leave an aborted collective.
double silence_limit(double timeout);
double abort_grace(double timeout, Activity activity);

/// How many times the usual deadline so many ranks have to connect: 1 for a pair, 2 for eight and 6.5 for 4,096. NCCL
/// has taken 55 s on one node and 150 s on thousands of GPUs (its issues 1646 and 1156).
double patience_to_connect(int ranks);

/// `states` and `hosts` are by rank. `timeout` is the deadline for a phase.
Diagnosis diagnose(const std::vector<RankState>& states, const std::vector<std::string>& hosts, double timeout);

/// For ranks that were silent past the limit, or until a launcher stopped the job.
Ending loss_of(const std::vector<int>& ranks, const RankState& first, const std::vector<std::string>& hosts);

}  // namespace rankbench
