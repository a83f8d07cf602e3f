#include <fmt/format.h>

#include <algorithm>

#include "core/errors.hpp"
#include "core/text.hpp"
#include "core/units.hpp"
#include "decode/serving/server.hpp"
#include "ranks/placement.hpp"
#include "suites/model/arm_workload.hpp"
#include "suites/model/serve.hpp"

namespace rankbench {
namespace {

constexpr int kFirstGpuPilot = 32;
constexpr int kFirstCpuPilot = 1;
constexpr int kMostSweptOnCpus = 8;  // beyond which one request would take minutes

}  // namespace

int longest_request(const ServeOptions& options) {
  const auto total = [](Lengths lengths) { return lengths.input + lengths.output; };
  return total(options.listed.empty() ? longest_around(options.mean) : std::ranges::max(options.listed, {}, total));
}

ServePlan::ServePlan(const Suite& suite, const Bench& bench)
    : suite_(suite), bench_(bench), model_(model_for(bench.options, bench.machine)) {
  refuse_foreign_link(bench);
  const int longest = longest_request(bench.options.serve);
  if (model_.longest_context > 0 && longest > model_.longest_context) {
    throw UsageError(
        fmt::format("the longest request has {} tokens in and out, and {} is made for {} (max_position_embeddings)",
                    longest, model_.name, model_.longest_context));
  }
  const std::vector<Arm>& named = bench.options.decode.arms;
  for (const Arm& arm :
       named.empty() ? parse_arms(bench.machine.on_gpus ? kDefaultServedGpuArms : kDefaultCpuArms) : named) {
    if (const std::string why = why_undivided(model_, arm.degree); !why.empty() && !named.empty())
      throw UsageError(why);
    entrants_.push_back(enter(arm));
  }
  // The larger groups choose their ranks first.
  std::ranges::stable_sort(entrants_, std::greater(), [](const Entrant& entrant) { return entrant.arm.degree; });
  const auto reasons =
      each_of(entrants_, [&](const Entrant& entrant) { return case_of(entrant, *entrant.next()).skip_reason; });
  if (std::ranges::count(reasons, "") == 0)
    throw UsageError(fmt::format(
        "no arm of {} can run: {}. Choose shorter lengths, a lower --concurrency or a higher TP degree in --arms",
        model_.name, join(reasons, "; ")));
}

ServePlan::Entrant ServePlan::enter(const Arm& arm) const {
  const ServeOptions& options = bench_.options.serve;
  Entrant entrant{.arm = arm, .misfit = why_undivided(model_, arm.degree)};
  if (entrant.misfit.empty()) {
    const DecodeSpec spec = serving_spec(model_, arm, 0, 1, longest_request(options), options.chunk, 0);
    const int room = std::min(kMostBatch, options.chunk - 1);
    entrant.most = std::min(room, largest_batch(spec, bench_.free_bytes, bench_.machine.on_gpus));
    entrant.full_of = entrant.most < room ? "memory" : "batch";
  }
  if (!options.concurrencies.empty()) {
    entrant.listed.assign(options.concurrencies.begin(), options.concurrencies.end());
  } else if (entrant.most == 0 || !bench_.timed || bench_.shared) {
    entrant.listed = {std::clamp(entrant.most, 1, 2)};
  } else if (options.limits.any()) {
    entrant.search.emplace(bench_.machine.on_gpus ? kFirstGpuPilot : kFirstCpuPilot, entrant.most);
  } else {
    const int most = bench_.machine.on_gpus ? entrant.most : std::min(entrant.most, kMostSweptOnCpus);
    for (int concurrency = 1; concurrency < 2 * most; concurrency *= 2)
      entrant.listed.push_back(std::min(concurrency, most));
  }
  return entrant;
}

std::optional<LoadSearch::Probe> ServePlan::Entrant::next() const {
  if (search) return search->next();
  return listed.empty() ? std::nullopt : std::optional(LoadSearch::Probe{listed.front(), false});
}

Case ServePlan::case_of(const Entrant& entrant, LoadSearch::Probe probe) const {
  const ServeOptions& options = bench_.options.serve;
  Case item{.params = params_of(model_, entrant.arm)
                          .with({{"input", options.mean.input},
                                 {"output", options.mean.output},
                                 {"concurrency", probe.concurrency},
                                 {"listed", !options.listed.empty()},
                                 {"chunk", options.chunk},
                                 {"other_chunk", options.chunk != kDefaultChunk ? options.chunk : 0}}),
            .wants_ceiling = false,
            .skip_reason = entrant.misfit};
  item.name = suite_.spec().case_name(item.params);
  if (options.limits.tpot > 0) item.params.set(param::kTpotLimit, options.limits.tpot);
  if (options.limits.ttft > 0) item.params.set(param::kTtftLimit, options.limits.ttft);
  if (entrant.search) item.params.set(param::kSearched, true);
  if (probe.is_pilot) item.params.set(kPilot, true);
  if (probe.concurrency == entrant.most) item.params.set(param::kFullOf, entrant.full_of);
  if (probe.concurrency <= entrant.most || !entrant.misfit.empty()) return item;
  const DecodeSpec spec =
      serving_spec(model_, entrant.arm, 0, probe.concurrency, longest_request(options), options.chunk, 0);
  const int64_t needed = bytes_needed(spec, Phase::kPrefill, bench_.machine.on_gpus);
  item.params.set(param::kBytesNeeded, needed);
  item.skip_reason = fmt::format("{} needs {} a rank for {} in flight, and {} is free", entrant.arm.name(),
                                 format_bytes(needed), probe.concurrency, format_bytes(bench_.free_bytes));
  return item;
}

ServePlan::Round ServePlan::next() const {
  const auto pilots = [](const Entrant& entrant) { return entrant.next() && entrant.next()->is_pilot; };
  // With one rank an arm keeps it to the end, and so its weights.
  const auto first = std::ranges::find_if(entrants_, [](const Entrant& entrant) { return entrant.next().has_value(); });
  Round round{.is_of_pilots = first != entrants_.end() && pilots(*first)};
  std::vector<bool> is_taken(bench_.machine.world_size);
  for (const Entrant& entrant : entrants_) {
    if (!entrant.next() || pilots(entrant) != round.is_of_pilots) continue;
    const int size = ranks_for(entrant.arm, bench_.machine);
    const Grouping teams = form_teams(bench_.teams.node_of_rank(), size);
    const auto team = std::ranges::find_if(teams, [&](const std::vector<int>& ranks) {
      return std::ssize(ranks) == size && std::ranges::none_of(ranks, [&](int rank) { return is_taken[rank]; });
    });
    if (team == teams.end()) continue;
    for (const int rank : *team) is_taken[rank] = true;
    round.cases.emplace_back(case_of(entrant, *entrant.next())).groups = {*team};
  }
  return round;
}

void ServePlan::note(const Round& round, const std::vector<Record>& records) {
  for (size_t i = 0; i < records.size(); ++i) {
    const auto name_of_arm = [](const Entrant& entrant) { return entrant.arm.name(); };
    Entrant& entrant = *std::ranges::find(entrants_, round.cases[i].params.text("arm"), name_of_arm);
    const std::optional<ServingPoint> point = ServingPoint::of(records[i]);
    if (entrant.search) {
      entrant.search->note(*entrant.next(), point ? std::optional(point->share()) : std::nullopt);
    } else if (!point && bench_.options.serve.concurrencies.empty()) {
      entrant.listed.clear();
    } else {
      entrant.listed.pop_front();
    }
  }
}

int ServePlan::least_cases() const {
  size_t count = 0;
  for (const Entrant& entrant : entrants_) count += std::max<size_t>(1, entrant.listed.size());
  return static_cast<int>(count);
}

}  // namespace rankbench
