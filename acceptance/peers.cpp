#include "acceptance/peers.hpp"

#include <algorithm>

#include "acceptance/case_names.hpp"

namespace rankbench::acceptance {
namespace {

void mark_smaller_sizes(std::vector<Peers>& all) {
  std::vector<Peers*> collectives;
  for (Peers& peers : all) {
    if (is_collective(peers.name)) collectives.push_back(&peers);
  }
  std::ranges::stable_sort(collectives, std::greater(), &Peers::bytes);
  std::map<std::pair<std::string, std::string>, std::set<Ranks>> seen_by_family;
  for (Peers* peers : collectives) {
    std::set<Ranks>& seen = seen_by_family[{family_of(peers->name), peers->provider}];
    for (Subject& subject : peers->members) {
      if (subject.attempts.front()->status == Status::kSkipped) continue;
      subject.at_largest_size = seen.insert(subject.ranks).second;
    }
  }
}

void add_attempt(Subject& subject, const Record& record) {
  subject.attempts.push_back(&record);
  const double rate = rate_of(record);
  if (rate > 0 && !subject.is_timed()) subject.first = {&record, rate};
  if (rate > subject.fastest.rate) subject.fastest = {&record, rate};
}

}  // namespace

bool Subject::touches(const std::set<int>& others) const {
  return std::ranges::any_of(ranks, [&](int rank) { return others.contains(rank); });
}

int64_t Peers::bytes() const {
  const Record& record = *members.front().attempts.front();
  return std::max(record.params.integer("bytes"), record.bytes);
}

double rate_of(const Record& record) {
  const bool timed = record.basis == Basis::kMeasured || record.basis == Basis::kImported;
  if (record.status != Status::kOk || !timed || !record.seconds) return 0;
  if (record.suite == "memory" || record.suite == "digest") return 0;  // these are checks
  const auto or_over_time = [&](const char* metric, int64_t amount) {
    return record.metric(metric).value_or(static_cast<double>(amount) / record.seconds->median);
  };
  if (is_collective(record.name)) return record.ranks.size() > 1 ? or_over_time("busbw", record.bytes) : 0;
  const Dimension dimension = rate_dimension(record.name);
  if (dimension == Dimension::kTokenRate) return or_over_time("tokens_per_second", 1);
  if (dimension == Dimension::kFlopRate) return or_over_time("flops_per_second", record.flops);
  return or_over_time("bytes_per_second", record.bytes);
}

std::vector<Peers> sort_into_peers(const Run& run, const Fleet& fleet) {
  using Key = std::tuple<int, int, bool, std::string_view, std::string_view, std::string_view>;
  struct Places {
    size_t of_peers;
    std::map<std::reference_wrapper<const Ranks>, size_t, std::less<Ranks>> of_members;
  };
  std::vector<Peers> all;
  std::map<Key, Places> places;
  auto place = places.end();
  for (const Record& record : run.results) {
    const Ranks& ranks = record.ranks;
    const DeviceInfo& device = fleet[ranks.front()].device;
    const int size = static_cast<int>(ranks.size());
    const int nodes = fleet.count_nodes(ranks);
    const bool mixed =
        std::any_of(ranks.begin() + 1, ranks.end(), [&](int rank) { return fleet[rank].device.name != device.name; });
    // A record is nearly always a peer of the one before it.
    if (const Key key{nodes, size, mixed, record.name, record.provider, device.name};
        place == places.end() || place->first != key) {
      place = places.try_emplace(key, Places{all.size()}).first;
      if (place->second.of_peers == all.size())
        all.push_back({record.name, record.provider, &device, mixed, nodes, size});
    }
    std::vector<Subject>& members = all[place->second.of_peers].members;
    auto& known = place->second.of_members;
    const size_t member = known.try_emplace(known.end(), std::cref(ranks), members.size())->second;
    if (member == members.size()) std::ranges::sort(members.emplace_back(Subject{ranks}).ranks);
    add_attempt(members[member], record);
  }
  mark_smaller_sizes(all);
  std::ranges::stable_sort(all, {}, [](const Peers& peers) { return std::pair(peers.nodes > 1, peers.size); });
  return all;
}

}  // namespace rankbench::acceptance
