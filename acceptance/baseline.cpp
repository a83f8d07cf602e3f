#include "acceptance/baseline.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/errors.hpp"

namespace rankbench::acceptance {
namespace {

std::string seats_of(const Subject& subject, const Fleet& fleet) {
  std::string seats;
  for (const int rank : subject.attempts.front()->ranks) {
    seats += fmt::format("{}\n{}\n", fleet[rank].host, fleet[rank].local_rank);
  }
  return seats;
}

}  // namespace

Baseline::Key Baseline::key_of(const Peers& peers) {
  return {peers.name, peers.device->name, peers.provider, peers.nodes, peers.size};
}

Baseline::Baseline(std::string name, const Run& run, const Criteria& criteria) : name_(std::move(name)) {
  const Fleet fleet(run.ranks);
  for (const Peers& peers : sort_into_peers(run, fleet)) {
    Rates rates;
    std::vector<double> all;
    for (const Subject& subject : peers.members) {
      if (subject.is_timed()) rates.by_seats[seats_of(subject, fleet)] = all.emplace_back(subject.fastest.rate);
    }
    if (all.empty() || peers.mixed_models) continue;
    rates.usual = reference_of(all, peers, criteria);
    rates_[key_of(peers)] = std::move(rates);
  }
}

void Baseline::require_overlap(const std::vector<RankInfo>& ranks, const std::vector<std::string>& cases) const {
  if (name_.empty()) return;
  for (const auto& [key, rates] : rates_) {
    const auto has_model = [&model = std::get<1>(key)](const RankInfo& rank) { return rank.device.name == model; };
    if (std::ranges::count(cases, std::get<0>(key)) > 0 && std::ranges::any_of(ranks, has_model)) return;
  }
  throw UsageError(fmt::format("the baseline {} has timed none of these cases on this device model", name_));
}

std::optional<Reference> Baseline::of(const Peers& peers) const {
  const auto found = rates_.find(key_of(peers));
  return found != rates_.end() ? std::optional(found->second.usual) : std::nullopt;
}

std::optional<Reference> Baseline::of(const Peers& peers, const Subject& subject, const Fleet& fleet) const {
  const auto found = rates_.empty() ? rates_.end() : rates_.find(key_of(peers));
  if (found == rates_.end()) return std::nullopt;
  Reference reference = found->second.usual;
  const auto own = found->second.by_seats.find(seats_of(subject, fleet));
  if (own != found->second.by_seats.end()) reference.rate = own->second;
  return reference;
}

}  // namespace rankbench::acceptance
