#include <algorithm>

#include "acceptance/case_names.hpp"
#include "acceptance/schedule.hpp"

namespace rankbench::acceptance {
namespace {

constexpr size_t kPartnersToTry = 3;
constexpr int kMostAttempts = 100;  // of a case on a rank, so that a fabric that is bad all over gets a verdict

/// A wrong result or a hang needs no second showing.
bool is_confirmed(const Subject& subject, int retests) {
  return subject.result.grade > Grade::kSlow || std::ssize(subject.attempts) > retests;
}

/// Those that one case has shown to be bad on their own. The next is no news.
std::set<int> settled_ranks(const Isolation& isolation, int retests) {
  std::set<int> ranks;
  for (const Inquiry& inquiry : isolation.inquiries) {
    for (const Subject* suspect : inquiry.suspects) {
      if (inquiry.peers->size == 1 && is_confirmed(*suspect, retests)) ranks.insert(suspect->ranks.front());
    }
  }
  return ranks;
}

/// Adds to a round for the suspects of one inquiry. What does not fit is asked for again next time.
class Retests {
 public:
  Retests(const Inquiry& inquiry, const Isolation& isolation, int retests, Groups& round)
      : inquiry_(inquiry), isolation_(isolation), fleet_(isolation.fleet), retests_(retests), round_(round) {
    for (const Ranks& group : round) busy_.insert(group.begin(), group.end());
  }

  /// As planned, with the suspect's whole node at work: alone, a GPU has the host's links and cooling to itself.
  void repeat(RequiredCase item, const std::set<int>& settled) {
    std::set<int> nodes;
    for (const Subject* suspect : inquiry_.suspects) {
      if (is_confirmed(*suspect, retests_) || suspect->touches(settled)) continue;
      nodes.insert(fleet_.node_of(suspect->ranks.front()));
      if (item.scope == Scope::kGpuPairs) add(suspect->ranks);
    }
    if (nodes.empty()) return;
    if (item.scope == Scope::kJob) item.scope = Scope::kNode;
    for (const Groups& groups : planned_groups(item, fleet_)) {
      for (const Ranks& group : groups) {
        // CPU nodes may well be one machine.
        if (nodes.contains(fleet_.node_of(group.front())) || !inquiry_.peers->device->is_gpu()) add(group);
      }
    }
  }

  void isolate() {
    for (const Peers& peers : isolation_.peers) {
      if (peers.name != inquiry_.peers->name) continue;
      for (const Subject& subject : peers.members) tried_.insert(subject.ranks);
    }
    std::map<Ranks, size_t> confirmed_groups;  // by endpoint
    for (const Subject* suspect : inquiry_.suspects) {
      if (!is_confirmed(*suspect, retests_)) continue;
      const std::vector<Ranks> endpoints = endpoints_of(suspect->ranks, fleet_);
      if (endpoints.size() > 2) {
        if (!has_guilty_endpoint(endpoints)) bisect(endpoints);
        continue;
      }
      for (const Ranks& endpoint : endpoints) ++confirmed_groups[endpoint];
    }
    for (const Subject* suspect : inquiry_.suspects) {
      const auto is_settled = [&](const Ranks& endpoint) {
        const auto found = confirmed_groups.find(endpoint);
        return evidence_on(endpoint).guilty && found != confirmed_groups.end() && found->second >= kPartnersToTry;
      };
      if (!is_confirmed(*suspect, retests_) && std::ranges::none_of(endpoints_of(suspect->ranks, fleet_), is_settled)) {
        add(suspect->ranks);
      }
    }
    for (const auto& [endpoint, count] : confirmed_groups) find_partner(endpoint, count);
    for (const Subject* subject : inquiry_.explained) try_without_culprits(*subject);
  }

 private:
  [[nodiscard]] const Evidence& evidence_on(const Ranks& endpoint) const {
    static const Evidence kNone;
    const auto found = inquiry_.evidence.find(endpoint);
    return found != inquiry_.evidence.end() ? found->second : kNone;
  }

  [[nodiscard]] bool has_guilty_endpoint(const std::vector<Ranks>& endpoints) const {
    return std::ranges::any_of(endpoints, [&](const Ranks& endpoint) { return evidence_on(endpoint).guilty; });
  }

  [[nodiscard]] bool is_free(const Ranks& ranks) const {
    return std::ranges::none_of(ranks, [&](int rank) { return busy_.contains(rank); });
  }

  void add(const Ranks& group) {
    if (!is_free(group)) return;
    busy_.insert(group.begin(), group.end());
    round_.push_back(group);
  }

  /// The halves of an odd number share the middle one, so that they have one shape and can be compared.
  void bisect(const std::vector<Ranks>& endpoints) {
    const auto half = (std::ssize(endpoints) + 1) / 2;
    for (const auto first : {endpoints.begin(), endpoints.end() - half}) {
      if (const Ranks group = joined({first, first + half}); !tried_.contains(group)) add(group);
    }
  }

  /// So that a node with two bad GPUs is sent for repair once.
  void try_without_culprits(const Subject& subject) {
    const Peers& peers = *inquiry_.peers;
    if (peers.nodes > 1 || !peers.device->is_gpu() || subject.attempts.front()->attempt > 1) return;
    Ranks rest = subject.ranks;
    std::erase_if(rest, [&](int rank) { return isolation_.culprits.contains(rank); });
    if (rest.size() > 2) bisect(endpoints_of(rest, fleet_));
  }

  /// A known-good one if there is any; otherwise a few unproven ones, which may prove each other.
  void find_partner(const Ranks& endpoint, size_t bad_groups) {
    const Evidence& evidence = evidence_on(endpoint);
    if (evidence.sound_groups > 0 || evidence.accusers.size() >= kPartnersToTry || !is_free(endpoint)) return;
    std::vector<Ranks> partners =
        inquiry_.peers->nodes > 1 ? same_rails_elsewhere(endpoint, fleet_) : neighbours_of(endpoint.front(), fleet_);
    // Within a node, all ranks count as culprits until one of them is singled out.
    const auto is_culprit = [&](int rank) { return inquiry_.peers->nodes > 1 && isolation_.culprits.contains(rank); };
    std::erase_if(partners, [&](const Ranks& partner) {
      return !is_free(partner) || tried_.contains(joined({endpoint, partner})) ||
             std::ranges::any_of(partner, is_culprit);
    });
    auto chosen =
        std::ranges::find_if(partners, [&](const Ranks& partner) { return evidence_on(partner).sound_groups > 0; });
    if (chosen == partners.end() && bad_groups < kPartnersToTry) chosen = partners.begin();
    if (chosen != partners.end()) add(joined({endpoint, *chosen}));
  }

  const Inquiry& inquiry_;
  const Isolation& isolation_;
  const Fleet& fleet_;
  int retests_;
  std::set<Ranks> tried_;
  std::set<int> busy_;
  Groups& round_;
};

int last_attempt(const Run& run, const std::string& name, const Groups& groups) {
  const Ranks ranks = joined(groups);
  int last = 1;
  for (const Record& record : run.results) {
    if (record.attempt <= last || record.name != name) continue;
    if (std::ranges::any_of(record.ranks, [&](int rank) { return std::ranges::binary_search(ranks, rank); }))
      last = record.attempt;
  }
  return last;
}

}  // namespace

std::vector<Round> retest_rounds(const Run& run, const Isolation& isolation) {
  const std::vector<RequiredCase>& cases = run.plan->cases;
  const std::set<int> settled = settled_ranks(isolation, run.plan->retests);
  std::map<int, Groups> by_item;
  for (const Inquiry& inquiry : isolation.inquiries) {
    const auto item = std::ranges::find(cases, inquiry.peers->name, &RequiredCase::name);
    if (item == cases.end()) continue;
    Retests retests(inquiry, isolation, run.plan->retests, by_item[static_cast<int>(item - cases.begin())]);
    is_fabric(item->name) ? retests.isolate() : retests.repeat(*item, settled);
  }
  std::vector<Round> rounds;
  for (auto& [item, groups] : by_item) {
    if (groups.empty()) continue;
    const int attempt = last_attempt(run, cases[item].name, groups) + 1;
    if (attempt <= kMostAttempts) rounds.push_back({item, attempt, std::move(groups)});
  }
  return rounds;
}

}  // namespace rankbench::acceptance
