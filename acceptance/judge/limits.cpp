#include "acceptance/judge/limits.hpp"

#include <algorithm>
#include <cmath>

#include "acceptance/judge/hardware.hpp"
#include "results/analysis/rate.hpp"

namespace rankbench::acceptance {
namespace {

constexpr double kMostNoise = 0.25;      // no scatter excuses a greater shortfall
constexpr double kLeastErrors = 3;       // of a result's own median
constexpr double kFalseFailures = 1e-3;  // a bound on the chance that any one of a case's healthy peers fails

Grade grade_of(const Attempt& attempt, const Limit& limit) {
  const Record& record = *attempt.record;
  // Interference only ever slows a sample down, so the best one shows what a CPU rank can do.
  const double rate = attempt.rate * (limit.by_best_sample ? record.seconds->median / record.seconds->min : 1);
  if (rate >= std::max(limit.under.warn, limit.under.fail)) return Grade::kGood;
  if (limit.rule != Rule::kFloor) {
    const double noise = kLeastErrors * error_of_median(record.samples, record.seconds->median);
    if (1 - rate / limit.expected <= std::min(noise, kMostNoise)) return Grade::kGood;
  }
  return rate < limit.under.fail ? Grade::kSlow : Grade::kDoubtful;
}

}  // namespace

Reference reference_of(std::vector<double> rates, const Cohort& cohort, const Criteria& criteria) {
  std::ranges::sort(rates);
  const double middle = rates[rates.size() / 2];
  const bool low_quartile = rates.size() >= 4 && rates[rates.size() / 4] < middle * (1 - criteria.peers.warn);
  // A sendrecv keeps to one route each way. Healthy pairs of one real cluster gave 41 or 46 GB/s by which it was.
  const bool by_route = cohort.collective && cohort.collective->collective == Collective::kSendRecv;
  return {middle, robust_spread(rates, middle), rates.size(), cohort.series.across_nodes && (low_quartile || by_route)};
}

Limit limit_under(const Reference& reference, Levels levels, Rule rule, std::string_view what, const Cohort& cohort,
                  const Criteria& criteria) {
  if (is_host_copy(cohort.name))
    levels = {std::max(levels.warn, criteria.host_copies.warn), std::max(levels.fail, criteria.host_copies.fail)};
  const double route_level = 2 * (rule == Rule::kPeers ? criteria.peers.fail : levels.fail);
  const auto scatter = [&](double chance) { return deviations_of_extreme(reference.count, chance) * reference.spread; };
  const double noise = std::max(scatter(kFalseFailures), reference.has_slower_routes ? route_level : 0);
  const double least = cohort.device->is_gpu() ? 0 : criteria.cpu_noise;
  const double warn = std::max({levels.warn, std::min(scatter(1), kMostNoise), least});
  const double fail = std::max({levels.fail, std::min(noise, kMostNoise), least});
  return {rule, reference.rate, {reference.rate * (1 - warn), reference.rate * (1 - fail)}, what, 0, least > 0};
}

Levels levels_among(size_t count, const Criteria& criteria) {
  constexpr double kEnoughPeers = 8;
  constexpr double kWidestFactor = 1.8;  // with two, where the reference is one result that may itself be lucky
  const double lack = std::clamp((kEnoughPeers - static_cast<double>(count)) / (kEnoughPeers - 2), 0.0, 1.0);
  const double fail = criteria.peers.fail;
  return {criteria.peers.warn, std::max(fail, std::min(fail * std::lerp(1, kWidestFactor, lack), kMostNoise))};
}

Assessment assess(const Evidence& evidence, const Limit& limit) {
  Assessment result{grade_of(evidence.judged, limit), limit, evidence.judged.rate};
  for (const Attempt& attempt : evidence.attempts) {
    if (!limit.by_best_sample || !evidence.is_retested || !(attempt.rate > 0)) continue;
    result.grade = std::min(result.grade, grade_of(attempt, limit));
  }
  if (result.fails() || evidence.attempts.size() == 1 || grade_of(evidence.usual, limit) != Grade::kSlow) return result;
  return {Grade::kDoubtful, limit, evidence.usual.rate, true};
}

LineRates::LineRates(const Fleet& fleet, const Criteria& criteria, double stated)
    : fleet_(fleet), criteria_(criteria), stated_(stated) {
  for (const Ranks& node : fleet.nodes()) {
    const int gpus = std::max(static_cast<int>(node.size()), count_visible_gpus(fleet[node.front()]));
    for (const int rank : node) {
      int& most = gpus_by_model_[fleet[rank].device.name];
      most = std::max(most, gpus);
    }
  }
}

double LineRates::of(const Ranks& ranks) const {
  if (stated_ > 0) return stated_;
  double least = INFINITY;
  for (const int rank : ranks) {
    const auto [entry, is_new] = rates_.try_emplace(rank);
    const RankInfo& info = fleet_[rank];
    if (is_new) entry->second = line_rate_of(info, gpus_on_node(info), criteria_.expected_of(info.device));
    least = std::min(least, entry->second);
  }
  return least;
}

std::vector<const Floor*> floors_for(const Cohort& cohort, const Criteria& criteria) {
  if (cohort.series.model.empty()) return {};
  const int64_t bytes = cohort.collective ? cohort.collective->bytes : cohort.members.front().record().bytes;
  return criteria.floors_for(*cohort.device, cohort.name, cohort.series.nodes, cohort.series.size, bytes);
}

Floors::Floors(const Cohort& cohort, const Fleet& fleet, const Criteria& criteria, const LineRates& line_rates)
    : cohort_(cohort),
      fleet_(fleet),
      criteria_(criteria),
      line_rates_(line_rates),
      fitting_(floors_for(cohort, criteria)) {}

std::vector<Limit> Floors::of(const Evidence& evidence) const {
  const Run& run = *evidence.source->run;
  const RankInfo& rank = evidence.source->fleet[evidence.ranks.front()];
  std::vector<Limit> limits;
  // A run that reproduces a finding carries the limits that it is about, and no others.
  if (run.plan && !run.plan->floors.empty()) {
    if (const auto floor = run.plan->floors.find(cohort_.name); floor != run.plan->floors.end())
      limits.push_back({Rule::kFloor, 0, {floor->second, floor->second}, "--floor"});
    if (!run.is_acceptance() || !limits.empty()) return limits;
  }
  if (!evidence.at_largest_size || rank.device.is_mig_slice()) return limits;
  const auto add = [&](Limit limit) {
    if (!limits.empty()) limit.under.warn = limit.under.fail;
    limits.push_back(limit);
  };
  for (const Floor* floor : fitting_) {
    const double scale = floor->of_peak ? rank.device.peak_bandwidth : 1;
    if (!(scale > 0) || (!limits.empty() && !floor->fail)) continue;
    if (floor->nvls && cohort_.collective && *floor->nvls != may_use_nvls(rank, *cohort_.collective)) continue;
    add({Rule::kFloor, 0, {floor->warn * scale, floor->fail.value_or(0) * scale}, floor->source});
    if (floor->fail || floor->shipped) return limits;
  }
  const Series& series = cohort_.series;
  if (!cohort_.collective || !series.across_nodes || series.over_nvlink) return limits;
  const double line = line_rates_.of(evidence.ranks);
  const double most = most_bus_bandwidth(*cohort_.collective, series.size, series.nodes, line, fleet_[rank.rank]);
  if (most > 0) add({Rule::kFloor, most, {most * criteria_.network.warn, most * criteria_.network.fail}, "", line});
  return limits;
}

}  // namespace rankbench::acceptance
