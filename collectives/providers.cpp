#include "collectives/providers.hpp"

#include <fmt/format.h>

#include "collectives/trial.hpp"

namespace rankbench {
namespace {

constexpr int64_t kNcclBytes = 768 * kMiB;
constexpr int kRacedCallsAGraph = 50;  // about a step's

}  // namespace

Communicator& Providers::library() {
  if (!library_) library_ = open_communicator(group_, device_);
  return *library_;
}

PeerConnection& Providers::peers() { return peers_ ? *peers_ : peers_.emplace(group_, device_, library(), setting_); }

AllReduceChoice Providers::fastest(const Traffic& traffic, bool races) {
  AllReduceChoice choice{.communicator = &library(), .why_not_peer = why_unsuited_to_peers(traffic, group_.size())};
  if (!choice.why_not_peer.empty()) return choice;
  peers().check(traffic);
  choice.why_not_peer = peers().obstacle();
  if (!choice.why_not_peer.empty()) return choice;
  if (races) {
    const auto time = [&](Communicator& communicator) {
      return group_.max(seconds_alone(device_, communicator, traffic, kRacedCallsAGraph));
    };
    const ProviderRace& race = choice.race.emplace(ProviderRace{time(peers().communicator()), time(library())});
    if (race.library < race.peer) {
      choice.why_not_peer = "it was the slower of the two at these sizes";
      return choice;
    }
  }
  return {&peers().communicator(), true, "", choice.race};
}

std::string why_unsuited_to_peers(const Traffic& traffic, int ranks) {
  if (ranks > push::kMostRanks) return fmt::format("it takes at most {} ranks", push::kMostRanks);
  for (const auto& [bytes, count] : traffic) {
    if (bytes > PeerCommunicator::kMostBytes)
      return fmt::format("it is for messages up to {}", format_bytes(PeerCommunicator::kMostBytes));
    if (bytes % push::kCellBytes != 0) return fmt::format("it takes multiples of {} bytes", push::kCellBytes);
  }
  return "";
}

int64_t providers_workspace_bytes(int ranks, bool with_peers) {
  if (ranks == 1) return 0;
  // A second inbox is for the loop-back, which checks the projection.
  return kNcclBytes + (with_peers && ranks <= push::kMostRanks ? 2 * PeerCommunicator::inbox_bytes(ranks) : 0);
}

}  // namespace rankbench
