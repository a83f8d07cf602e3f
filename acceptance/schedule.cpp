#include "acceptance/schedule.hpp"

#include <algorithm>

#include "acceptance/ledger.hpp"

namespace rankbench::acceptance {
namespace {

// Rounds come in batches that double. A dead port, which costs a deadline in each round, is then taken out early, and
// the run is still judged only a logarithmic number of times.
constexpr size_t kFirstBatch = 3;

/// A partner for each rail or node whose planned ones were all bad, and so told nothing about it.
Groups make_up_groups(const RequiredCase& item, const Isolation& isolation) {
  const Fleet& fleet = isolation.fleet;
  std::set<int> told;
  for (const Peers& peers : isolation.peers) {
    if (peers.name != item.name || peers.nodes == 1) continue;
    for (const Subject& subject : peers.members) {
      if (subject.result.is_sound() || !subject.touches(isolation.culprits))
        told.insert(subject.ranks.begin(), subject.ranks.end());
    }
  }
  std::set<int> taken = isolation.culprits;
  const auto is_free = [&](const Ranks& ranks) {
    return std::ranges::none_of(ranks,
                                [&](int rank) { return taken.contains(rank) || fleet[rank].device.is_mig_slice(); });
  };
  Groups groups;
  for (const Ranks& node : fleet.nodes()) {
    for (const int rank : node) {
      const Ranks endpoint = item.scope == Scope::kRails ? Ranks{rank} : node;
      if (told.contains(rank) || !is_free(endpoint)) continue;
      const std::vector<Ranks> partners = same_rails_elsewhere(endpoint, fleet);
      const auto partner = std::ranges::find_if(partners, is_free);
      if (partner == partners.end()) continue;
      const Ranks& group = groups.emplace_back(joined({endpoint, *partner}));
      taken.insert(group.begin(), group.end());
    }
  }
  return groups;
}

}  // namespace

std::vector<Round> next_rounds(const Run& run, const Standards& standards) {
  const Isolation isolation(run, standards);
  std::vector<Round> rounds = retest_rounds(run, isolation);
  if (!rounds.empty()) return rounds;
  const Ledger ledger(run.results);
  for (int item = 0; rounds.empty() && item < std::ssize(run.plan->cases); ++item) {
    const RequiredCase& required = run.plan->cases[item];
    size_t done = 0;
    for (Groups& groups : planned_groups(required, isolation.fleet, isolation.benched, isolation.culprits)) {
      std::erase_if(groups, [&](const Ranks& group) { return ledger.find(required, group) != nullptr; });
      if (groups.empty()) {
        ++done;
      } else if (rounds.size() < std::max(kFirstBatch, done)) {
        rounds.push_back({item, 1, std::move(groups)});
      }
    }
    if (!rounds.empty() || (required.scope != Scope::kRails && required.scope != Scope::kNodePairs)) continue;
    if (Groups groups = make_up_groups(required, isolation); !groups.empty())
      rounds.push_back({item, 1, std::move(groups)});
  }
  return rounds;
}

std::vector<int> flatten(const std::vector<Round>& rounds) {
  std::vector<int> numbers;
  for (const Round& round : rounds) {
    numbers.insert(numbers.end(), {round.item, round.attempt, static_cast<int>(round.groups.size())});
    for (const Ranks& group : round.groups) {
      numbers.push_back(static_cast<int>(group.size()));
      numbers.insert(numbers.end(), group.begin(), group.end());
    }
  }
  return numbers;
}

std::vector<Round> unflatten(const std::vector<int>& numbers) {
  std::vector<Round> rounds;
  for (auto next = numbers.begin(); next != numbers.end();) {
    Round& round = rounds.emplace_back(Round{next[0], next[1], Groups(next[2])});
    next += 3;
    for (Ranks& group : round.groups) {
      group.assign(next + 1, next + 1 + *next);
      next += 1 + *next;
    }
  }
  return rounds;
}

}  // namespace rankbench::acceptance
