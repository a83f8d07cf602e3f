#include "acceptance/judge/baseline.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/errors.hpp"

namespace rankbench::acceptance {
namespace {

std::string places_of(const Ranks& ranks, const Fleet& fleet) {
  std::set<std::string> places;
  for (const int rank : ranks) places.insert(fmt::format("{}\n{}\n", fleet[rank].host, fleet[rank].local_rank));
  std::string text;
  for (const std::string& place : places) text += place;
  return text;
}

/// Bus bandwidth hardly changes with the number of nodes, from three on. An all-reduce on two is only faster.
bool can_stand_for(const Series& earlier, const Cohort& cohort) {
  const Series& own = cohort.series;
  Series resized = earlier;
  resized.nodes = own.nodes;
  resized.size = own.size;
  if (!cohort.collective || resized != own || earlier.size * own.nodes != own.size * earlier.nodes) return false;
  const int least = cohort.collective->collective == Collective::kAllReduce ? 2 : 3;
  return earlier.nodes >= 3 && own.nodes >= least && 2 * own.nodes >= earlier.nodes &&
         3 * own.nodes <= 4 * earlier.nodes;
}

}  // namespace

double Baseline::Rates::of(const Ranks& ranks, const Fleet& fleet) const {
  const auto own = by_places.find(places_of(ranks, fleet));
  return own != by_places.end() ? own->second : usual.rate;
}

Baseline::Baseline(std::string name, const Run& run, const Criteria& criteria) : name_(std::move(name)) {
  const Source source{&run, name_, Fleet(run.ranks)};
  const Cohorts cohorts = sort_into_cohorts(source, source.fleet);
  for_each_cohort(cohorts, [&](const Cohort& cohort) {
    Rates rates;
    std::vector<double> all;
    for (const Evidence& evidence : cohort.members) {
      if (!evidence.is_timed()) continue;
      rates.by_places[places_of(evidence.ranks, source.fleet)] = all.emplace_back(evidence.judged.rate);
    }
    if (all.empty() || cohort.series.model.empty()) return;
    rates.usual = reference_of(all, cohort, criteria);
    rates_[cohort.name][cohort.series] = std::move(rates);
  });
}

void Baseline::require_overlap(const std::vector<RankInfo>& ranks, const std::vector<std::string>& cases) const {
  if (name_.empty()) return;
  for (const std::string& name : cases) {
    if (!rates_.contains(name)) continue;
    for (const auto& entry : rates_.at(name)) {
      if (std::ranges::any_of(ranks, [&](const RankInfo& rank) { return rank.device.name == entry.first.model; }))
        return;
    }
  }
  throw UsageError(fmt::format("the baseline {} has timed none of these cases on this device model", name_));
}

const Baseline::Rates* Baseline::of(const Cohort& cohort) const {
  const auto of_case = rates_.find(cohort.name);
  if (of_case == rates_.end()) return nullptr;
  const Rates* nearest = nullptr;
  int distance = INT32_MAX;
  for (const auto& [series, rates] : of_case->second) {
    if (series == cohort.series) return &rates;
    if (!can_stand_for(series, cohort) || std::abs(series.nodes - cohort.series.nodes) >= distance) continue;
    distance = std::abs(series.nodes - cohort.series.nodes);
    nearest = &rates;
  }
  return nearest;
}

}  // namespace rankbench::acceptance
