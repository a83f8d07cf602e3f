#include "acceptance/plan/schedule.hpp"

#include <algorithm>

#include "acceptance/judge/ledger.hpp"

namespace rankbench::acceptance {
namespace {

// Rounds come in batches that double. A dead port, which costs a deadline in each round, is then taken out early, and
// the run is still judged only a logarithmic number of times.
constexpr size_t kFirstBatch = 3;

/// A partner for each rail or node whose planned ones told nothing about its adapter: they were all bad, or in its own
/// NVLink domain.
Groups make_up_groups(const RequiredCase& item, const History& history) {
  const Fleet& fleet = history.fleet();
  const Isolation& isolation = history.isolation();
  const bool crosses_domains = fleet.has_several_domains();
  std::set<int> told;
  for_each_cohort(history.cohorts(), [&](const Cohort& cohort) {
    if (cohort.name != item.name || cohort.series.nodes != 2 || (crosses_domains && cohort.series.over_nvlink)) return;
    for (const Evidence& group : cohort.members) {
      if (group.own.is_sound() || !touches(group.ranks, isolation.culprits))
        told.insert(group.ranks.begin(), group.ranks.end());
    }
  });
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
      const auto partner = std::ranges::find_if(partners, [&](const Ranks& other) {
        return is_free(other) && !(crosses_domains && fleet.is_one_domain(joined({endpoint, other})));
      });
      if (partner == partners.end()) continue;
      const Ranks& group = groups.emplace_back(joined({endpoint, *partner}));
      taken.insert(group.begin(), group.end());
    }
  }
  return groups;
}

}  // namespace

std::vector<Round> next_rounds(const Run& run, const Standards& standards) {
  History history(standards);
  history.add(run);
  const Isolation& isolation = history.isolation();
  std::vector<Round> rounds = retest_rounds(run, history);
  if (!rounds.empty()) return rounds;
  const Ledger ledger(run.results, history.fleet());
  for (int item = 0; rounds.empty() && item < std::ssize(run.plan->cases); ++item) {
    const RequiredCase& required = run.plan->cases[item];
    size_t done = 0;
    for (Groups& groups : planned_groups(required, history.fleet(), isolation.benched, isolation.culprits)) {
      std::erase_if(groups, [&](const Ranks& group) { return ledger.find(required, group) != nullptr; });
      if (groups.empty()) {
        ++done;
      } else if (rounds.size() < std::max(kFirstBatch, done)) {
        rounds.push_back({item, 1, std::move(groups)});
      }
    }
    if (!rounds.empty() || (required.scope != Scope::kRails && required.scope != Scope::kNodePairs)) continue;
    if (Groups groups = make_up_groups(required, history); !groups.empty())
      rounds.push_back({item, 1, std::move(groups)});
  }
  return rounds;
}

std::vector<int> flatten(const std::vector<Round>& rounds) {
  std::vector<int> numbers;
  for (const Round& round : rounds) {
    numbers.insert(numbers.end(),
                   {round.item, round.attempt, static_cast<int>(round.groups.size()), round.alone ? 1 : 0});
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
    Round& round = rounds.emplace_back(Round{next[0], next[1], Groups(next[2]), next[3] != 0});
    next += 4;
    for (Ranks& group : round.groups) {
      group.assign(next + 1, next + 1 + *next);
      next += 1 + *next;
    }
  }
  return rounds;
}

}  // namespace rankbench::acceptance
