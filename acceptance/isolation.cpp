#include "acceptance/isolation.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/text.hpp"

namespace rankbench::acceptance {
namespace {

// One bad pair cannot tell an endpoint from the link. Among a node's many rails, two can fall on one by chance.
constexpr size_t kLeastAccusers = 2;
constexpr size_t kLeastAccusersOfARail = 3;
constexpr size_t kAccusersPerSoundGroup = 9;

const Subject* worst_of(const std::vector<const Subject*>& subjects) {
  return std::ranges::max(subjects, {}, [](const Subject* subject) { return subject->result.grade; });
}

std::vector<Ranks> whole_nodes_of(const Ranks& group, const Fleet& fleet) {
  std::vector<Ranks> nodes = fleet.by_node(group);
  for (Ranks& node : nodes) node = joined({fleet.nodes()[fleet.node_of(node.front())]});
  return nodes;
}

std::map<Ranks, Evidence> weigh(const Inquiry& inquiry, const Fleet& fleet, decltype(endpoints_of) divide,
                                size_t least_accusers) {
  std::map<Ranks, Evidence> evidence;
  for (const Subject& subject : inquiry.peers->members) {
    if (!subject.result.is_sound()) continue;
    for (const Ranks& endpoint : divide(subject.ranks, fleet)) ++evidence[endpoint].sound_groups;
  }
  std::set<std::vector<Ranks>> heard;
  for (const Subject* suspect : inquiry.suspects) {
    const std::vector<Ranks> endpoints = divide(suspect->ranks, fleet);
    if (!heard.insert(endpoints).second) continue;
    const auto is_unproven = [&](const Ranks& endpoint) { return evidence[endpoint].sound_groups == 0; };
    const auto unproven = std::ranges::count_if(endpoints, is_unproven);
    for (const Ranks& endpoint : endpoints) {
      if (unproven == (is_unproven(endpoint) ? 1 : 0)) evidence[endpoint].accusers.push_back(suspect);
    }
  }
  for (auto& [endpoint, against] : evidence) {
    against.guilty = against.accusers.size() >= std::max(least_accusers, kAccusersPerSoundGroup * against.sound_groups);
  }
  return evidence;
}

}  // namespace

Isolation::Isolation(const Run& run, const Standards& standards)
    : fleet(run.ranks), peers(sort_into_peers(run, fleet)) {
  for (const bool across_nodes : {false, true}) {
    const size_t first_inquiry = inquiries.size();
    for (Peers& layer : peers) {
      if ((layer.nodes > 1) != across_nodes) continue;
      grade_peers(layer, culprits, fleet, standards);
      layer.size == 1 ? suspect_single_ranks(layer) : inquire(layer);
    }
    blame_unexplained(first_inquiry);
  }
}

void Isolation::convict(const Ranks& ranks) {
  culprits.insert(ranks.begin(), ranks.end());
  benched.insert(ranks.begin(), ranks.end());
}

void Isolation::suspect_single_ranks(const Peers& singles) {
  Inquiry inquiry{&singles};
  for (const Subject& subject : singles.members) {
    if (!subject.result.fails()) continue;
    inquiry.suspects.push_back(&subject);
    culprits.insert(subject.ranks.front());
  }
  if (!inquiry.suspects.empty()) inquiries.push_back(std::move(inquiry));
}

bool Isolation::holds_smaller_fault(const Subject& subject) const {
  if (subject.ranks.size() == 2) return false;
  for (const int rank : subject.ranks) {
    for (auto [entry, end] = bad_groups_.equal_range(rank); entry != end; ++entry) {
      const Subject& other = *entry->second;
      // A slow link does not explain a hang or a wrong sum.
      const bool as_bad = other.result.grade >= std::min(subject.result.grade, Grade::kBroken);
      if (as_bad && other.ranks.size() < subject.ranks.size() && std::ranges::includes(subject.ranks, other.ranks)) {
        return true;
      }
    }
  }
  return false;
}

void Isolation::inquire(const Peers& groups) {
  Inquiry inquiry{&groups};
  for (const Subject& subject : groups.members) {
    if (!subject.result.fails()) continue;
    if (subject.touches(culprits)) {
      inquiry.explained.push_back(&subject);
    } else if (!holds_smaller_fault(subject)) {
      inquiry.suspects.push_back(&subject);
    }
  }
  if (inquiry.suspects.empty() && inquiry.explained.empty()) return;
  for (const Subject* suspect : inquiry.suspects) bad_groups_.emplace(suspect->ranks.front(), suspect);
  size_t least_accusers = kLeastAccusers;
  if (groups.nodes > 1) {
    blame_guilty(groups, weigh(inquiry, fleet, whole_nodes_of, kLeastAccusers));
    least_accusers = std::clamp(fleet.nodes().size() - 1, kLeastAccusers, kLeastAccusersOfARail);
  }
  inquiry.evidence = weigh(inquiry, fleet, endpoints_of, least_accusers);
  blame_guilty(groups, inquiry.evidence);
  inquiries.push_back(std::move(inquiry));
}

void Isolation::blame_guilty(const Peers& groups, const std::map<Ranks, Evidence>& evidence) {
  for (const auto& [endpoint, against] : evidence) {
    if (!against.guilty || std::ranges::all_of(endpoint, [&](int rank) { return benched.contains(rank); })) continue;
    std::string reasoning = fmt::format("so with {} partners that are sound with others", against.accusers.size());
    if (groups.nodes > 1 && endpoint.size() == 1) {
      reasoning += fmt::format(": look at the adapter and cable of rail {}", fleet[endpoint.front()].local_rank);
    }
    blames.push_back(
        {groups.nodes > 1 ? Culprit::kNode : Culprit::kGpu, endpoint, &groups, worst_of(against.accusers), reasoning});
    convict(endpoint);
  }
}

void Isolation::blame_unexplained(size_t first_inquiry) {
  const size_t first_blame = blames.size();
  for (size_t i = first_inquiry; i < inquiries.size(); ++i) {
    const Peers& groups = *inquiries[i].peers;
    std::vector<const Subject*> left = inquiries[i].suspects;
    std::erase_if(left, [&](const Subject* subject) { return subject->touches(culprits); });
    if (groups.nodes > 1 && left.size() > 2 && 2 * left.size() > groups.members.size()) {
      std::set<int> ranks;
      for (const Subject* subject : left) ranks.insert(subject->ranks.begin(), subject->ranks.end());
      blames.push_back(
          {Culprit::kFleet,
           {ranks.begin(), ranks.end()},
           &groups,
           worst_of(left),
           fmt::format("{} of {} groups fail, and no node explains it", left.size(), groups.members.size())});
      continue;
    }
    for (const Subject* subject : left) {
      blames.push_back({groups.nodes > 1 ? Culprit::kLink : Culprit::kNode, subject->ranks, &groups, subject,
                        groups.nodes > 1 ? "no node explains it" : "no one GPU explains it"});
    }
  }
  for (size_t i = first_blame; i < blames.size(); ++i) {
    if (blames[i].kind == Culprit::kNode) convict(blames[i].ranks);
  }
}

}  // namespace rankbench::acceptance
