#include "acceptance/findings.hpp"

#include <algorithm>

#include "acceptance/case_names.hpp"

namespace rankbench::acceptance {
namespace {

/// Keeps the worst showing of each part, and notes the other cases.
class FindingsByPart {
 public:
  explicit FindingsByPart(const Fleet& fleet) : fleet_(fleet) {}

  void add(Finding finding, const Peers& peers, const Subject& subject, const Assessment& result,
           const std::string& reasoning = "") {
    finding.name = peers.name;
    finding.rule = result.rule;
    finding.measured = result.measured;
    finding.expected = result.expected;
    finding.unit = result.measured ? base_unit(rate_dimension(peers.name)) : "";
    finding.detail = reasoning.empty() ? result.detail : result.detail + "; " + reasoning;
    const std::string part = finding.kind == Culprit::kGpu     ? std::to_string(finding.ranks.front())
                             : finding.kind == Culprit::kFleet ? finding.rule
                                                               : "";
    const auto [place, is_new] = places_.try_emplace({finding.kind, finding.hosts, part}, entries_.size());
    Entry& entry = is_new ? entries_.emplace_back() : entries_[place->second];
    entry.cases.insert(peers.name);
    if (finding.kind != Culprit::kFleet) entry.ranks.insert(finding.ranks.begin(), finding.ranks.end());
    if (result.grade <= entry.grade) return;
    entry.grade = result.grade;
    finding.reproduce =
        command_for(*subject.attempts.front(), finding.kind == Culprit::kFleet ? finding.ranks : subject.ranks, fleet_);
    entry.finding = std::move(finding);
  }

  /// A case in which all of a node's GPUs are bad is the node's.
  void add_singles(const Peers& peers, const std::map<int, const Subject*>& subjects) {
    Ranks ranks;
    for (const auto& [rank, subject] : subjects) ranks.push_back(rank);
    for (const Finding& finding : findings_on_gpus(ranks, fleet_)) {
      const Subject& subject = *subjects.at(finding.ranks.front());
      add(finding, peers, subject, subject.result);
    }
  }

  void move_to(std::vector<Finding>& findings) {
    for (Entry& entry : entries_) {
      entry.cases.erase(entry.finding.name);
      entry.finding.other_cases.assign(entry.cases.begin(), entry.cases.end());
      if (entry.ranks.size() > entry.finding.ranks.size()) {
        const Finding whole = finding_on(entry.finding.kind, {entry.ranks.begin(), entry.ranks.end()}, fleet_);
        entry.finding.ranks = whole.ranks;
        entry.finding.gpus = whole.gpus;
      }
      findings.push_back(std::move(entry.finding));
    }
  }

 private:
  struct Entry {
    Finding finding;
    Grade grade = Grade::kUntested;
    std::set<std::string> cases;
    std::set<int> ranks;
  };

  const Fleet& fleet_;
  std::vector<Entry> entries_;
  std::map<std::tuple<Culprit, std::vector<std::string>, std::string>, size_t> places_;
};

Ranks ranks_of(const Peers& peers) {
  std::set<int> ranks;
  for (const Subject& subject : peers.members) ranks.insert(subject.ranks.begin(), subject.ranks.end());
  return {ranks.begin(), ranks.end()};
}

}  // namespace

Finding finding_on(Culprit kind, const Ranks& ranks, const Fleet& fleet) {
  Finding finding{.kind = kind, .hosts = fleet.hosts_of(ranks), .ranks = ranks};
  for (const int rank : ranks) {
    const std::string& uuid = fleet[rank].device.uuid;
    if (kind != Culprit::kFleet && !uuid.empty()) finding.gpus.push_back(uuid);
  }
  return finding;
}

std::vector<Finding> findings_on_gpus(const Ranks& ranks, const Fleet& fleet) {
  std::vector<Finding> findings;
  for (const Ranks& part : fleet.by_node(ranks)) {
    if (part.size() > 1 && part.size() == fleet.nodes()[fleet.node_of(part.front())].size()) {
      findings.push_back(finding_on(Culprit::kNode, part, fleet));
      continue;
    }
    for (const int rank : part) findings.push_back(finding_on(Culprit::kGpu, {rank}, fleet));
  }
  return findings;
}

void add_measured_findings(const Isolation& isolation, Verdict& verdict) {
  const Fleet& fleet = isolation.fleet;
  FindingsByPart findings(fleet);
  FindingsByPart warnings(fleet);
  for (const Peers& peers : isolation.peers) {
    if (peers.together.grade > Grade::kGood) {
      (peers.together.fails() ? findings : warnings)
          .add(finding_on(Culprit::kFleet, ranks_of(peers), fleet), peers, peers.members.front(), peers.together);
    }
    std::map<int, const Subject*> failing;
    std::map<int, const Subject*> doubtful;
    for (const Subject& subject : peers.members) {
      if (peers.size == 1 && subject.result.fails()) failing[subject.ranks.front()] = &subject;
      if (subject.result.grade != Grade::kDoubtful || subject.touches(isolation.culprits)) continue;
      if (peers.size == 1) {
        doubtful[subject.ranks.front()] = &subject;
      } else {
        const Culprit kind = peers.nodes > 1 ? Culprit::kLink : Culprit::kNode;
        warnings.add(finding_on(kind, subject.ranks, fleet), peers, subject, subject.result);
      }
    }
    findings.add_singles(peers, failing);
    warnings.add_singles(peers, doubtful);
  }
  for (const Blame& blame : isolation.blames) {
    findings.add(finding_on(blame.kind, blame.ranks, fleet), *blame.peers, *blame.subject, blame.subject->result,
                 blame.reasoning);
  }
  findings.move_to(verdict.findings);
  warnings.move_to(verdict.warnings);
}

}  // namespace rankbench::acceptance
