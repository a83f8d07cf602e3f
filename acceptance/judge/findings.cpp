#include "acceptance/judge/findings.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace rankbench::acceptance {

Finding Findings::on(Culprit kind, const Ranks& ranks, Finding body) const {
  body.kind = kind;
  body.hosts = fleet.hosts_of(ranks);
  body.ranks = ranks;
  body.gpus.clear();
  for (const int rank : ranks) {
    const std::string& uuid = fleet[rank].device.uuid;
    if (kind != Culprit::kFleet && !uuid.empty()) body.gpus.push_back(uuid);
  }
  return body;
}

void Findings::add(Finding finding, Weight weight, const Record* ground) {
  if (weight != Weight::kWarns) grounds.push_back(ground);
  (weight == Weight::kWarns ? verdict.warnings : verdict.findings).push_back(std::move(finding));
}

Ranks Findings::without_waived(Ranks ranks, Weight weight, const Describe& describe) {
  std::erase_if(ranks, [&](int rank) {
    if (criteria.waivers.empty()) return false;
    const Finding body = describe(rank);
    const Waiver* waiver = criteria.waiver_for(fleet[rank], body.name, body.rule, weight == Weight::kLasts);
    if (waiver != nullptr)
      verdict.cleared.push_back({on(Culprit::kGpu, {rank}, body), criteria.file.name, waiver->reason});
    return waiver != nullptr;
  });
  return ranks;
}

void Findings::add_on_gpus(const Ranks& ranks, Weight weight, const Describe& describe) {
  for (const auto& [kind, part] : parts_of(without_waived(ranks, weight, describe), fleet))
    add(on(kind, part, describe(part.front())), weight);
}

void Findings::add_on_fleet(const Ranks& ranks, Weight weight, const Describe& describe) {
  const Ranks left = without_waived(ranks, weight, describe);
  if (left.empty()) return;
  Finding finding = on(Culprit::kFleet, left, describe(left.front()));
  finding.detail += fmt::format("; on {} of {} nodes", finding.hosts.size(), fleet.nodes().size());
  add(std::move(finding), weight);
}

void Findings::add_on_gpus_or_fleet(const Ranks& ranks, const Ranks& among, Weight weight, const Describe& describe) {
  if (ranks.empty()) return;
  const std::set<int> missing(ranks.begin(), ranks.end());
  std::vector<Ranks> singles;
  singles.reserve(among.size());
  std::vector<Vote> votes;
  votes.reserve(among.size());
  for (const int rank : among)
    votes.push_back({&singles.emplace_back(1, rank), weight != Weight::kLasts && missing.contains(rank)});
  const std::vector<bool> is_shared = find_shared_misses(votes, fleet);
  Ranks shared;
  Ranks own;
  for (size_t i = 0; i < among.size(); ++i) {
    if (missing.contains(among[i])) (is_shared[i] ? shared : own).push_back(among[i]);
  }
  add_on_fleet(shared, weight, describe);
  add_on_gpus(own, weight, describe);
}

std::vector<std::pair<Culprit, Ranks>> parts_of(const Ranks& ranks, const Fleet& fleet) {
  std::vector<std::pair<Culprit, Ranks>> parts;
  for (const Ranks& part : fleet.by_node(ranks)) {
    if (part.size() > 1 && part.size() == fleet.nodes()[fleet.node_of(part.front())].size()) {
      parts.emplace_back(Culprit::kNode, part);
      continue;
    }
    for (const int rank : part) parts.emplace_back(Culprit::kGpu, Ranks{rank});
  }
  return parts;
}

}  // namespace rankbench::acceptance
