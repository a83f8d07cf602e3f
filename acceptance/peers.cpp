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

}  // namespace

bool Subject::touches(const std::set<int>& others) const {
  return std::ranges::any_of(ranks, [&](int rank) { return others.contains(rank); });
}

const Record* Subject::first_timed() const {
  const auto found = std::ranges::find_if(attempts, [](const Record* record) { return rate_of(*record) > 0; });
  return found != attempts.end() ? *found : nullptr;
}

const Record* Subject::fastest() const {
  const Record* best = std::ranges::max(attempts, {}, [](const Record* record) { return rate_of(*record); });
  return rate_of(*best) > 0 ? best : nullptr;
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
    std::map<Ranks, size_t> of_members;  // by the record's own order, which can be a direction
  };
  std::vector<Peers> all;
  std::map<Key, Places> places;
  for (const Record& record : run.results) {
    const DeviceInfo& device = fleet[record.ranks.front()].device;
    const int size = static_cast<int>(record.ranks.size());
    const int nodes = size == 1 ? 1 : static_cast<int>(fleet.by_node(record.ranks).size());
    const bool mixed =
        std::ranges::any_of(record.ranks, [&](int rank) { return fleet[rank].device.name != device.name; });
    const auto [place, is_new] =
        places.try_emplace({nodes, size, mixed, record.name, record.provider, device.name}, Places{all.size()});
    if (is_new) all.push_back({record.name, record.provider, &device, mixed, nodes, size});
    std::vector<Subject>& members = all[place->second.of_peers].members;
    const auto [member, is_first] = place->second.of_members.try_emplace(record.ranks, members.size());
    if (is_first) members.push_back({joined({record.ranks})});
    members[member->second].attempts.push_back(&record);
  }
  mark_smaller_sizes(all);
  std::ranges::stable_sort(all, {}, [](const Peers& peers) { return std::pair(peers.nodes > 1, peers.size); });
  return all;
}

}  // namespace rankbench::acceptance
