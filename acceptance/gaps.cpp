#include "acceptance/gaps.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "acceptance/groups.hpp"
#include "acceptance/ledger.hpp"
#include "core/text.hpp"
#include "kernels/inventory.hpp"
#include "results/text_verdict.hpp"

namespace rankbench::acceptance {
namespace {

constexpr const char* kNoResult = "has no result";

void add_required(const Run& run, const Isolation& isolation, std::vector<Gap>& gaps) {
  const Ledger ledger(run.results);
  for (const RequiredCase& item : run.plan->cases) {
    for (const Groups& groups : planned_groups(item, isolation.fleet, isolation.benched, isolation.culprits)) {
      for (const Ranks& group : groups) {
        const Record* record = ledger.find(item, group);
        const std::string cause = record != nullptr ? why_undone(*record) : kNoResult;
        if (!cause.empty()) gaps.push_back({item, group, cause});
      }
    }
  }
  std::map<std::string, Ranks> unread;  // by the reason
  for (const RankInfo& rank : run.ranks) {
    if (const auto why = rank.inventory.find(kNoNvmlLabel); why != rank.inventory.end())
      unread[why->second].push_back(rank.rank);
  }
  for (const auto& [why, ranks] : unread) gaps.push_back({{}, ranks, "the inventory has nothing from NVML: " + why});
}

std::string why_stopped(const RunInfo& info, const Fleet& fleet) {
  std::string cause = "the run stopped before its end";
  if (!info.reason.empty()) cause += ", because " + info.reason;
  if (info.suspect_ranks.empty()) return cause;
  return fmt::format("{}; suspect: {} on {}", cause, describe_ranks(info.suspect_ranks),
                     list_some(fleet.hosts_of(info.suspect_ranks)));
}

}  // namespace

std::vector<Gap> find_gaps(const Run& run, const Isolation& isolation) {
  std::vector<Gap> gaps;
  if (!run.info.complete) gaps.push_back({{}, joined(isolation.fleet.nodes()), why_stopped(run.info, isolation.fleet)});
  if (run.plan) add_required(run, isolation, gaps);
  for (const Record& record : run.results) {
    if (record.status != Status::kError || record.ranks.size() > 1) continue;
    gaps.push_back({{.name = record.name}, record.ranks, why_undone(record)});
  }
  return gaps;
}

void fill_gaps(std::vector<Gap>& gaps, const Run& later) {
  const Ledger ledger(later.results);
  std::set<int> ranks;
  for (const RankInfo& rank : later.ranks) ranks.insert(rank.rank);
  std::erase_if(gaps, [&](const Gap& gap) {
    if (gap.item.name.empty()) {
      return later.info.complete && std::ranges::all_of(gap.group, [&](int rank) { return ranks.contains(rank); });
    }
    const Record* record = ledger.find(gap.item, gap.group);
    return record != nullptr && why_undone(*record).empty();
  });
}

std::vector<std::string> describe_gaps(const std::vector<Gap>& gaps, const Fleet& fleet) {
  std::vector<std::string> lines;
  std::vector<const Gap*> firsts;
  std::map<std::string_view, std::set<int>> ranks_by_case;
  for (const Gap& gap : gaps) {
    if (gap.item.name.empty()) {
      const bool is_all = gap.group.size() == fleet.size();
      lines.push_back(is_all ? gap.cause : fmt::format("on {}, {}", list_some(fleet.hosts_of(gap.group)), gap.cause));
      continue;
    }
    if (!ranks_by_case.contains(gap.item.name)) firsts.push_back(&gap);
    ranks_by_case[gap.item.name].insert(gap.group.begin(), gap.group.end());
  }
  std::vector<std::string> never_run;
  for (const Gap* gap : firsts) {
    const Ranks ranks(ranks_by_case[gap->item.name].begin(), ranks_by_case[gap->item.name].end());
    if (gap->cause == kNoResult && ranks.size() == fleet.size()) {
      never_run.push_back(gap->item.name);
    } else {
      lines.push_back(fmt::format("{}, {} on {}, {}", gap->item.name, describe_ranks(ranks),
                                  list_some(fleet.hosts_of(ranks)), gap->cause));
    }
  }
  if (!never_run.empty())
    lines.push_back("the plan's results are missing for " + list_some(never_run, never_run.size()));
  return lines;
}

}  // namespace rankbench::acceptance
