#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "acceptance/case_names.hpp"
#include "acceptance/findings.hpp"
#include "core/text.hpp"

namespace rankbench::acceptance {
namespace {

void add_corruption(Finding finding, std::vector<Finding>& findings) {
  const auto known = std::ranges::find_if(findings, [&](const Finding& other) {
    return other.kind == finding.kind && other.ranks == finding.ranks &&
           (other.rule == "digest" || other.rule == "wrong");
  });
  if (known == findings.end()) {
    findings.push_back(std::move(finding));
  } else {
    known->other_cases.push_back(finding.name);
  }
}

void add_odd_digests(const Peers& peers, const Fleet& fleet, Verdict& verdict) {
  std::map<int64_t, std::map<std::string, std::set<int>>> by_seed;  // merged runs need not share one
  for (const Subject& subject : peers.members) {
    for (const Record* record : subject.attempts) {
      const std::string digest = record->params.text("digest");
      if (record->status != Status::kOk || digest.empty()) continue;
      by_seed[record->params.integer("seed")][digest].insert(subject.ranks.begin(), subject.ranks.end());
    }
  }
  for (const auto& [seed, by_digest] : by_seed) {
    const auto holders = [](const auto& entry) { return entry.second.size(); };
    const auto& [usual, majority] = *std::ranges::max_element(by_digest, {}, holders);
    if (by_digest.size() == 1 && majority.size() == 1) {
      verdict.not_covered.push_back(fmt::format("silent corruption on {}: no other device of its model to agree with",
                                                fleet[*majority.begin()].host));
    }
    const bool tied = std::ranges::count(by_digest, majority.size(), holders) > 1;
    for (const auto& [digest, odd] : by_digest) {
      if (digest == usual) continue;
      const Ranks ranks(odd.begin(), odd.end());
      const Ranks both = joined({ranks, {majority.begin(), majority.end()}});
      for (Finding& finding :
           tied ? std::vector{finding_on(Culprit::kFleet, both, fleet)} : findings_on_gpus(ranks, fleet)) {
        finding.name = peers.name;
        finding.rule = "digest";
        finding.detail = fmt::format("the same inputs gave {} on {} and {} on {}", digest, describe_ranks(ranks), usual,
                                     counted(majority.size(), "other"));
        const Ranks compared = tied ? both : joined({finding.ranks, {*majority.begin()}});
        finding.reproduce = quick_plan_command_for(compared, fleet);  // `run` compares no digests
        add_corruption(std::move(finding), verdict.findings);
      }
    }
  }
}

void add_soak_events(const Subject& subject, const Fleet& fleet, const Levels& slowdown, Verdict& verdict) {
  const auto add = [&](const char* metric, const char* rule, const char* unit, const Levels& levels, const char* what) {
    const auto value_in = [&](const Record* attempt) { return attempt->metric(metric).value_or(0); };
    const Record& record = *std::ranges::max(subject.attempts, {}, value_in);
    const double value = value_in(&record);
    if (value <= levels.warn) return;
    const Culprit kind = record.ranks.size() == 1               ? Culprit::kGpu
                         : fleet.count_nodes(record.ranks) == 1 ? Culprit::kNode
                                                                : Culprit::kFleet;
    Finding finding = finding_on(kind, record.ranks, fleet);
    finding.name = record.name;
    finding.rule = rule;
    finding.measured = value;
    finding.expected = 0;
    finding.unit = unit;
    finding.detail = what;
    finding.reproduce = command_for(record, record.ranks, fleet);
    (value >= levels.fail ? verdict.findings : verdict.warnings).push_back(std::move(finding));
  };
  add("thermal_slowdown_seconds", "slowdown", "s", slowdown, "time in thermal slowdown");
  add("hardware_slowdown_seconds", "slowdown", "s", slowdown, "time in hardware slowdown");
  add("new_ecc_errors", "counter", "", {}, "uncorrected ECC errors under load");
  add("new_corrected_ecc_errors", "counter", "", {0, INFINITY}, "corrected ECC errors under load");
  add("new_pcie_replays", "counter", "", {0, INFINITY}, "PCIe replays under load");
}

}  // namespace

void add_health_findings(const Isolation& isolation, const Criteria& criteria, Verdict& verdict) {
  for (const Peers& peers : isolation.peers) {
    add_odd_digests(peers, isolation.fleet, verdict);
    if (!is_soak(peers.name)) continue;
    for (const Subject& subject : peers.members) add_soak_events(subject, isolation.fleet, criteria.slowdown, verdict);
  }
}

}  // namespace rankbench::acceptance
