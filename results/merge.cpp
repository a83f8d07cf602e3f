#include "results/merge.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/errors.hpp"

namespace rankbench {
namespace {

void merge_ranks(std::vector<RankInfo>& merged, std::vector<RankInfo> later) {
  std::map<int, size_t> places;
  for (size_t i = 0; i < merged.size(); ++i) places[merged[i].rank] = i;
  for (RankInfo& rank : later) {
    const auto place = places.find(rank.rank);
    if (place == places.end()) {
      merged.push_back(std::move(rank));
      continue;
    }
    // A log, or a run that took no inventory, does not erase what is known of the same device.
    RankInfo& known = merged[place->second];
    const bool same_device = rank.device.uuid.empty() || rank.device.uuid == known.device.uuid;
    const bool says_less =
        (rank.inventory.empty() && !known.inventory.empty()) || rank.device.uuid != known.device.uuid;
    if (!same_device || !says_less) known = std::move(rank);
  }
}

}  // namespace

void sort_by_start(std::vector<Run>& runs) {
  if (std::ranges::any_of(runs, [](const Run& run) { return run.info.started.empty(); })) return;
  std::ranges::stable_sort(runs, {}, [](const Run& run) { return std::string_view(run.info.started); });
}

void renumber_ranks(Run& later, const std::vector<RankInfo>& earlier) {
  std::multimap<std::pair<std::string_view, int>, int> seats;  // containers can share a name
  int unused = 0;
  for (const RankInfo& rank : earlier) {
    seats.emplace(std::pair<std::string_view, int>(rank.host, rank.local_rank), rank.rank);
    unused = std::max(unused, rank.rank + 1);
  }
  std::map<int, int> numbers;
  for (RankInfo& rank : later.ranks) {
    const auto [seat, end] = seats.equal_range({rank.host, rank.local_rank});
    int& number = numbers[rank.rank];
    rank.rank = number = seat != end ? seats.extract(seat).mapped() : unused++;
  }
  const auto renumber = [&](std::vector<int>& ranks) {
    for (int& rank : ranks) {
      if (!numbers.contains(rank)) throw UsageError(fmt::format("a run names rank {}, but does not list it", rank));
      rank = numbers[rank];
    }
  };
  for (Record& record : later.results) renumber(record.ranks);
  renumber(later.info.suspect_ranks);
}

void merge_into(Run& merged, Run later) {
  const auto key_of = [](const Record& record) {
    std::vector<int> ranks = record.ranks;
    std::ranges::sort(ranks);
    return std::tuple<std::string_view, std::string_view, std::vector<int>>(record.name, record.provider, ranks);
  };
  std::set<decltype(key_of(Record()))> replaced;
  for (const Record& record : later.results) {
    if (record.status != Status::kSkipped) replaced.insert(key_of(record));
  }
  std::erase_if(merged.results, [&](const Record& record) { return replaced.contains(key_of(record)); });
  std::ranges::move(later.results, std::back_inserter(merged.results));
  merge_ranks(merged.ranks, std::move(later.ranks));

  RunInfo& info = merged.info;
  info.complete = info.complete && later.info.complete;
  info.outcome = outcome_of(merged.results, info.complete);
  info.duration += later.info.duration;
  info.world_size = static_cast<int>(merged.ranks.size());
  info.suspect_ranks.insert(info.suspect_ranks.end(), later.info.suspect_ranks.begin(), later.info.suspect_ranks.end());
  if (!later.info.drill.empty()) info.drill = later.info.drill;
  merged.verdict.reset();
}

}  // namespace rankbench
