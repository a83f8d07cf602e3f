#include "results/merge.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/errors.hpp"
#include "core/text.hpp"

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

RunInfo merge_info(RunInfo info, const RunInfo& later, size_t replaced_results) {
  info.complete = info.complete && later.complete;
  info.duration += later.duration;
  info.planned_cases += later.planned_cases;
  info.suspect_ranks.insert(info.suspect_ranks.end(), later.suspect_ranks.begin(), later.suspect_ranks.end());
  if (!later.drill.empty()) info.drill = later.drill;
  if (!later.reason.empty()) info.reason = later.reason;
  const auto add_version = [](std::string& versions, const std::string& version) {
    if (std::ranges::count(split(versions, '+'), version) == 0) versions += "+" + version;
  };
  add_version(info.version, later.version);
  add_version(info.commit, later.commit);
  const std::set<std::string> known(info.notices.begin(), info.notices.end());
  std::ranges::copy_if(later.notices, std::back_inserter(info.notices),
                       [&](const std::string& notice) { return !known.contains(notice); });
  if (replaced_results > 0) {
    info.notices.push_back(fmt::format("the run of {} replaces {} of the same cases and ranks", later.started,
                                       counted(replaced_results, "earlier result")));
  }
  return info;
}

}  // namespace

void sort_by_start(std::vector<Run>& runs) {
  if (std::ranges::any_of(runs, [](const Run& run) { return run.info.started.empty(); })) return;
  std::ranges::stable_sort(runs, {}, [](const Run& run) { return std::string_view(run.info.started); });
}

void renumber_ranks(Run& later, const std::vector<RankInfo>& earlier, OtherGpu other_gpu) {
  using Seat = std::tuple<std::string_view, int, std::string_view>;
  const auto seat_of = [&](const RankInfo& rank) {
    const bool by_uuid = other_gpu == OtherGpu::kIsAnotherRank && !rank.device.uuid.empty();
    return by_uuid ? Seat(rank.host, 0, rank.device.uuid) : Seat(rank.host, rank.local_rank, "");
  };
  std::multimap<Seat, int> seats;  // containers can share a name
  int unused = 0;
  for (const RankInfo& rank : earlier) {
    seats.emplace(seat_of(rank), rank.rank);
    unused = std::max(unused, rank.rank + 1);
  }
  std::map<int, int> numbers;
  for (RankInfo& rank : later.ranks) {
    const auto [seat, end] = seats.equal_range(seat_of(rank));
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
  const bool is_first = merged.ranks.empty() && merged.results.empty();
  const size_t dropped =
      std::erase_if(merged.results, [&](const Record& record) { return replaced.contains(key_of(record)); });
  std::ranges::move(later.results, std::back_inserter(merged.results));
  merge_ranks(merged.ranks, std::move(later.ranks));

  merged.info = is_first ? std::move(later.info) : merge_info(std::move(merged.info), later.info, dropped);
  merged.info.outcome = outcome_of(merged.results, merged.info.complete);
  merged.info.world_size = static_cast<int>(merged.ranks.size());
  merged.verdict.reset();
}

Run merge_runs(std::vector<Run> runs) {
  sort_by_start(runs);
  Run merged;
  for (Run& run : runs) {
    renumber_ranks(run, merged.ranks, OtherGpu::kIsAnotherRank);
    merge_into(merged, std::move(run));
  }
  return merged;
}

}  // namespace rankbench
