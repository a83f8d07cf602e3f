#include "acceptance/judge.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "acceptance/case_names.hpp"
#include "acceptance/findings.hpp"
#include "acceptance/gaps.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "results/merge.hpp"

namespace rankbench::acceptance {
namespace {

std::string hosts_to_exclude(const std::vector<Finding>& findings, const Fleet& fleet) {
  Ranks ranks;
  for (const Finding& finding : findings) {
    if (finding.kind == Culprit::kGpu || finding.kind == Culprit::kNode) ranks.push_back(finding.ranks.front());
  }
  return join(fleet.slurm_names_of(ranks), ",");
}

void add_notes(const Run& run, const Standards& standards, Verdict& verdict) {
  const Criteria& criteria = standards.criteria;
  if (!run.info.drill.empty()) verdict.notes.push_back("this was a drill: --inject " + run.info.drill);
  if (!criteria.file.name.empty()) verdict.notes.push_back("the criteria are those of " + criteria.file.name);
  if (!standards.baseline.name().empty()) {
    verdict.notes.push_back("the baseline is " + standards.baseline.name());
  } else if (run.plan && !run.plan->baseline.empty()) {
    verdict.not_covered.push_back(fmt::format("the baseline, {}: give it again with --baseline", run.plan->baseline));
  }
  if (criteria.cpu_noise > 0 &&
      std::ranges::any_of(run.ranks, [](const RankInfo& rank) { return !rank.device.is_gpu(); })) {
    verdict.notes.push_back(fmt::format("these are CPU ranks, where a shortfall of up to {} counts as noise",
                                        format_percent(criteria.cpu_noise)));
  }
}

void drop_repeats(std::vector<std::string>& lines) {
  std::set<std::string> seen;
  std::erase_if(lines, [&](const std::string& line) { return !seen.insert(line).second; });
}

Verdict verdict_on(const Run& run, const Isolation& isolation, const std::vector<Gap>& gaps,
                   const Standards& standards) {
  Verdict verdict;
  add_measured_findings(isolation, verdict);
  add_health_findings(isolation, standards.criteria, verdict);
  add_inventory_findings(run, isolation.fleet, verdict);
  add_coverage(run, isolation, standards.criteria, verdict);
  add_notes(run, standards, verdict);
  drop_repeats(verdict.not_covered);
  verdict.exclude = hosts_to_exclude(verdict.findings, isolation.fleet);
  verdict.missing = describe_gaps(gaps, isolation.fleet);
  const auto shows_something = [](const Record& record) {
    return record.status != Status::kSkipped && (record.ranks.size() > 1 || !is_collective(record.name));
  };
  if (verdict.missing.empty() && std::ranges::none_of(run.results, shows_something)) {
    verdict.missing.emplace_back("nothing was measured; a collective of one rank tests no fabric");
  }
  verdict.status = !verdict.findings.empty() ? Outcome::kFail
                   : verdict.missing.empty() ? Outcome::kPass
                                             : Outcome::kIncomplete;
  return verdict;
}

/// The culprits that `later` has run again in each kind of case, within a node or across nodes, that showed them bad.
std::set<int> retried_culprits(const Isolation& earlier, const Run& later) {
  const Fleet fleet(later.ranks);
  std::map<std::pair<std::string, bool>, std::set<int>> retried;
  for (const Peers& peers : sort_into_peers(later, fleet)) {
    std::set<int>& ranks = retried[{family_of(peers.name), peers.nodes > 1}];
    for (const Subject& subject : peers.members) {
      if (subject.attempts.front()->status != Status::kSkipped)
        ranks.insert(subject.ranks.begin(), subject.ranks.end());
    }
  }
  std::set<int> culprits = earlier.culprits;
  const auto keep_if_retried = [&](const Peers& peers, const Ranks& ranks) {
    const std::set<int>& again = retried[{family_of(peers.name), peers.nodes > 1}];
    for (const int rank : ranks) {
      if (!again.contains(rank)) culprits.erase(rank);
    }
  };
  for (const Blame& blame : earlier.blames) {
    if (blame.kind == Culprit::kGpu || blame.kind == Culprit::kNode) keep_if_retried(*blame.peers, blame.ranks);
  }
  for (const Inquiry& inquiry : earlier.inquiries) {
    if (inquiry.peers->size > 1) continue;
    for (const Subject* suspect : inquiry.suspects) keep_if_retried(*inquiry.peers, suspect->ranks);
  }
  return culprits;
}

void drop_repaired_groups(Run& merged, const Run& later, const Standards& standards) {
  std::vector<bool> dropped(merged.results.size());
  const Isolation earlier(merged, standards);
  const std::set<int> repaired = retried_culprits(earlier, later);
  for (const Peers& peers : earlier.peers) {
    for (const Subject& subject : peers.members) {
      if (peers.size == 1 || subject.result.is_sound() || !subject.touches(repaired)) continue;
      for (const Record* record : subject.attempts) dropped[record - merged.results.data()] = true;
    }
  }
  std::vector<Record> kept;
  for (size_t i = 0; i < dropped.size(); ++i) {
    if (!dropped[i]) kept.push_back(std::move(merged.results[i]));
  }
  merged.results = std::move(kept);
}

/// The delivery is as large as any run expected: a run of the repaired nodes expects only those.
void merge_counts(std::optional<Requirements>& plan, const std::optional<Requirements>& later) {
  if (!plan) plan = later;
  if (!later) return;
  plan->nodes = std::max(plan->nodes, later->nodes);
  plan->gpus_per_node = std::max(plan->gpus_per_node, later->gpus_per_node);
}

}  // namespace

Verdict judge(const Run& run, const Standards& standards) {
  const Isolation isolation(run, standards);
  return verdict_on(run, isolation, find_gaps(run, isolation), standards);
}

Verdict judge(std::vector<Run> runs, const Standards& standards) {
  if (runs.size() == 1) return judge(runs.front(), standards);
  return merge_and_judge(std::move(runs), standards).verdict.value();
}

Run merge_and_judge(std::vector<Run> runs, const Standards& standards) {
  sort_by_start(runs);
  Run merged;
  std::vector<Gap> gaps;
  for (Run& run : runs) {
    if (!merged.ranks.empty()) {
      renumber_ranks(run, merged.ranks);
      for (Record& record : run.results) record.params.values[kFromLaterRun] = true;
    }
    fill_gaps(gaps, run);
    std::ranges::move(find_gaps(run, Isolation(run, standards)), std::back_inserter(gaps));
    drop_repaired_groups(merged, run, standards);
    merge_counts(merged.plan, run.plan);
    merge_into(merged, std::move(run));
  }
  if (merged.plan && merged.plan->nodes < std::ssize(Fleet(merged.ranks).nodes())) merged.plan->nodes = 0;
  merged.verdict = verdict_on(merged, Isolation(merged, standards), gaps, standards);
  merged.info.outcome = merged.verdict->status;
  return merged;
}

bool calls_for_verdict(const Run& run) {
  return run.plan || run.verdict || std::ranges::count(run.results, Basis::kImported, &Record::basis) > 0;
}

}  // namespace rankbench::acceptance
