// The part of CaseRun for a case that lasts a given time.
#include "suites/runner/runner.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <thread>
#include <utility>

#include "core/units.hpp"
#include "results/schema/codec.hpp"
#include "suites/runner/series.hpp"

namespace rankbench {
namespace {

constexpr double kWarmupRoundSeconds = 0.04;
constexpr int kMostSamplesARound = 64;
constexpr double kSettledChange = 0.02;
constexpr double kPowerLimitSeconds = 1.5;  // a GPU's clock takes about a second to fall to what it can sustain
constexpr double kPatienceSeconds = 0.3;    // beyond the least warm-up

constexpr double kRoundSeconds = 0.5;  // well within any deadline, and long beside the barrier between rounds
constexpr int kLeastRounds = 8;
constexpr double kMostLaunchesARound = 1000;

// The GPUs idle while their records are gathered, so the gaps between saves double up to the longest.
constexpr double kFirstSaveSeconds = 4;
constexpr double kLongestUnsavedSeconds = 30;

double rate_in(const Record& record) { return record.metric(metric::kBytesPerSecond).value_or(0); }

std::vector<Record> gather_records(const Group& world, const Record& record, bool reports) {
  std::vector<Record> records;
  for (const std::string& json : world.gather(reports ? to_json(record) : "")) {
    if (!json.empty()) records.push_back(parse_record(json));
  }
  return records;
}

}  // namespace

CaseRun::CaseRun(Bench& bench, const Suite& suite, const Case& item, Drill::Kind drill)
    : bench_(bench),
      suite_(suite),
      item_(item),
      drill_(drill),
      team_(item.groups.empty() ? bench.teams.of_size(item.team_size) : bench.teams.of_groups(item.groups)),
      takes_part_(item.groups.empty() || !group_of(bench.world.rank(), item.groups).empty()),
      record_{.name = item.name,
              .suite = suite.spec().name,
              .provider = item.provider,
              .ranks = team_.ranks(),
              .params = item.params,
              .attempt = item.attempt,
              .basis = bench.timed && !bench.shared ? Basis::kMeasured : Basis::kShared},
      stopwatch_(bench.device) {
  if (item.team_size > 1 || team_.ranks().size() > 1) record_.params.set(param::kNodes, team_.nodes());
  if (!item.skip_reason.empty()) {
    fail(Status::kSkipped, item.skip_reason);
  } else if (!takes_part_) {
    fail(Status::kSkipped, "in no group");
  } else if (item.groups.empty() && team_.group().size() < item.team_size) {
    fail(Status::kSkipped, fmt::format("left over after forming groups of {} ranks", item.team_size));
  } else if (const auto obstacle = team_.obstacle()) {
    fail(obstacle->status, obstacle->reason);
  }
}

bool CaseRun::is_struck_by(Drill::Kind kind) const {
  return drill_ == kind && bench_.world.rank() == bench_.options.drill.rank;
}

void CaseRun::fail(Status status, const std::string& reason) {
  record_.status = status;
  record_.reason = reason;
}

void CaseRun::phase(const char* name, const std::function<void()>& step, Team::Step kind) {
  bench_.watchdog.enter(fmt::format("{}, {}", item_.name, name),
                        kind == Team::Step::kConnects ? patience_to_connect(team_.group().size()) : 1);
  bench_.world.barrier();
  if (!is_working()) return;  // nor is the rest of the team
  const ProfileRange range(name);
  // What a step found in the output of an aborted collective is no wrong result.
  std::optional<Failure> failure = team_.attempt(bench_.watchdog, name, kind, step);
  if (team_.is_broken()) record_.check.reset();
  if (!failure)
    failure = team_.share(is_working() ? std::nullopt : std::optional(Failure{record_.status, record_.reason}));
  if (failure) fail(failure->status, failure->reason);
}

void CaseRun::fail_unless_passed(const Check& result, const std::string& when) {
  if (result.passed()) return;
  const std::string size = fmt::format(": relative error {:.2g}, bound {:.2g}", result.relative_error, result.bound);
  fail(Status::kWrong, when + result.worst + (std::isfinite(result.relative_error) ? size : ""));
}

void CaseRun::check() {
  if (is_struck_by(Drill::Kind::kCrash)) std::raise(SIGKILL);
  while (is_struck_by(Drill::Kind::kHang)) std::this_thread::sleep_for(std::chrono::hours(1));
  if (is_struck_by(Drill::Kind::kStall) && team_.ranks().size() > 1) team_.stall();

  Check result = workload_->check(is_struck_by(Drill::Kind::kCorrupt));
  fail_unless_passed(result, "");
  result.relative_error = team_.group().max(result.relative_error);
  record_.check = result;
  if (result.passed()) workload_->describe(record_);
}

/// The median time of a whole sample; 0 on a rank that is not working.
double CaseRun::typical_seconds(const char* phase_name, int samples) {
  double seconds = 0;
  phase(phase_name, [&] { seconds = median(workload_->sample(stopwatch_, samples)) * work_.launches_per_sample; });
  return seconds;
}

void CaseRun::warm_up() {
  constexpr const char* kPhase = "warming up";
  const Group& world = bench_.world;
  if (bench_.options.warmup) {
    if (*bench_.options.warmup > 0) typical_seconds(kPhase, *bench_.options.warmup);
    return;
  }
  const double least = work_.limit == Limit::kCompute && bench_.machine.on_gpus ? kPowerLimitSeconds : 0;
  const auto start = Clock::now();
  double previous = typical_seconds(kPhase, 1);
  const double slowest = std::max(world.max(previous), kWarmupRoundSeconds / kMostSamplesARound);
  const int samples = std::max(2, static_cast<int>(kWarmupRoundSeconds / slowest));
  for (bool again = true; again;) {
    const double current = typical_seconds(kPhase, samples);
    const double elapsed = seconds_since(start);
    const bool settled = std::abs(current - previous) <= kSettledChange * previous;
    again = world.any(is_working() && (elapsed < least || (!settled && elapsed < least + kPatienceSeconds)));
    previous = current;
  }
}

/// What the `slow` drill adds to each of this rank's samples.
double CaseRun::delay_of_drill() {
  const double usual = drill_ == Drill::Kind::kSlow ? typical_seconds("sizing the drill's delay", 3) : 0;
  return is_struck_by(Drill::Kind::kSlow) ? usual * (bench_.options.drill.slowdown - 1) : 0;
}

void CaseRun::measure(double ceiling) {
  const double delay = delay_of_drill();
  phase("timing", [&] {
    stopwatch_ = Stopwatch(bench_.device, delay);
    record_.samples = workload_->measure(stopwatch_, bench_.options.trials);
    if (const auto hertz = bench_.device.clock_hz()) record_.set(metric::kSmClockHz, *hertz);
    if (const std::optional<Check> result = workload_->recheck()) {
      fail_unless_passed(*result, "right at first, but after timing ");
      record_.check = result;
    }
  });
  phase("concluding", [&] {
    record_.samples = team_.group().max_each(record_.samples);
    workload_->conclude(record_, stopwatch_);
    summarize_samples(team_.group().min(ceiling));
  });
}

void CaseRun::summarize_samples(double ceiling) {
  if (work_.floor_bytes > 0 && ceiling > 0)
    record_.set(metric::kFloorSeconds, static_cast<double>(work_.floor_bytes) / ceiling);
  if (record_.samples.empty()) return;
  record_.launches_per_sample = work_.launches_per_sample;
  record_.seconds = summarize(record_.samples);
  const double seconds = record_.seconds->median;
  if (work_.limit == Limit::kCompute) record_.set(metric::kFlopsPerSecond, static_cast<double>(work_.flops) / seconds);
  if (work_.limit != Limit::kMemory) return;

  const double rate = static_cast<double>(work_.bytes) / seconds;
  const double peak = bench_.device.info().peak_bandwidth;
  if (peak > 0 && rate > peak) {
    fail(Status::kError, fmt::format("{} is above the memory's peak of {}, so the timing or the byte count is wrong",
                                     format_quantity(rate, "B/s"), format_quantity(peak, "B/s")));
  }
  record_.set(metric::kBytesPerSecond, rate);
  if (item_.name == kCeilingCase) ceiling = rate;
  if (item_.wants_ceiling && ceiling > 0)
    record_.metrics.insert({{"ceiling", ceiling}, {"share_of_ceiling", rate / ceiling}});
}

void CaseRun::drop_unusable_times() {
  if (is_working() && !(bench_.shared && bench_.timed)) return;
  record_.launches_per_sample = 0;
  record_.seconds.reset();
  record_.samples.clear();
  record_.metrics.clear();
}

Record CaseRun::run(double ceiling, const Progress& progress) {
  const ProfileRange range(item_.provider == "native" ? item_.name
                                                      : fmt::format("{} ({})", item_.name, item_.provider));
  const auto connect = [&] {
    team_.communicator();
    if (item_.provider == kPeerProvider) team_.providers().peers();
  };
  if (item_.uses_communicator) phase("connecting", connect, Team::Step::kConnects);
  const auto note_work = [&] {
    work_ = workload_->work();
    record_.bytes = work_.bytes;
    record_.flops = work_.flops;
  };
  phase(
      "setting up",
      [&] {
        workload_ = suite_.build(item_, bench_, team_);
        bench_.device.synchronize();
        note_work();
      },
      Team::Step::kLocal);
  // NCCL makes each of its connections when a collective first needs it.
  phase(
      "checking",
      [&] {
        check();
        note_work();
      },
      bench_.machine.on_gpus ? Team::Step::kConnects : Team::Step::kCommunicates);
  if (const std::optional<double> seconds = suite_.duration(item_)) {
    endure(*seconds, progress);
  } else if (bench_.timed) {
    warm_up();
    measure(ceiling);
  }
  bench_.watchdog.enter(item_.name + ", cleaning up");
  team_.wind_up(std::move(workload_));
  drop_unusable_times();
  return record_;
}

void CaseRun::endure(double seconds, const Progress& progress) {
  const double delay = delay_of_drill();
  const double round_seconds = std::min(kRoundSeconds, seconds / kLeastRounds);
  const auto elapsed = [start = Clock::now()] { return seconds_since(start); };
  Series times(seconds, Series::kMostStretches);
  int64_t rounds = 0;
  int64_t all_launches = 0;
  int launches = 1;
  const auto conclude = [&] {
    record_.params.values["group_size"] = team_.group().size();
    record_.ranks = {bench_.world.rank()};
    record_.metrics.insert({{"soaked_seconds", elapsed()}, {"rounds", rounds}, {"checked_launches", all_launches}});
    workload_->conclude(record_, stopwatch_);
    if (record_.check) fail_unless_passed(*record_.check, "");
    if (bench_.timed) record_.samples = times.values();
    summarize_samples(0);
    drop_unusable_times();
  };
  const auto record_so_far = [&]() -> std::optional<Record> {
    if (!is_working()) return std::nullopt;
    Record ongoing = record_;
    conclude();
    return std::exchange(record_, std::move(ongoing));
  };
  double next_save = kFirstSaveSeconds;
  do {
    if (progress && bench_.world.any(elapsed() >= next_save)) {
      bench_.watchdog.enter(item_.name + ", saving");
      progress(record_so_far(), elapsed());
      next_save += std::min(next_save, kLongestUnsavedSeconds);
    }
    phase(fmt::format("round {}", ++rounds).c_str(), [&] {
      if (rounds == 1) stopwatch_ = Stopwatch(bench_.device, delay);
      const double began = elapsed();
      for (const double sample : workload_->sample(stopwatch_, launches)) times.add(began, sample);
      if (const std::optional<Check> result = workload_->recheck()) {
        fail_unless_passed(*result, fmt::format("after {:.0f} s, ", elapsed()));
        record_.check = result;
      }
      all_launches += launches;
      // Members must launch equally often, and teams should end their rounds together.
      const double took = team_.group().max(elapsed() - began);
      launches = static_cast<int>(std::clamp(launches * round_seconds / took, 1.0, kMostLaunchesARound));
    });
  } while (bench_.world.any(is_working() && elapsed() < seconds));
  if (!is_working()) return;

  bench_.watchdog.enter(item_.name + ", concluding");
  speaks_for_itself_ = true;
  conclude();
}

/// Where a yardstick's own case was not selected, it still runs, unreported, for the cases that are shown against it.
void Runner::measure_missing(const char* yardstick, bool Case::*wanted, const std::vector<Case>& cases) {
  if (rates_.contains(yardstick) || !bench_.timed || std::ranges::count(cases, yardstick, &Case::name) > 0) return;
  if (std::ranges::none_of(cases, wanted)) return;
  const std::unique_ptr<Suite> suite = make_suite("bandwidth");
  const std::vector<Case> streams = suite->cases(bench_.options, bench_.machine);
  rates_[yardstick] =
      rate_in(CaseRun(bench_, *suite, *std::ranges::find(streams, yardstick, &Case::name), Drill::Kind::kNone).run(0));
}

double Runner::rate_of(const char* yardstick) const { return rates_.contains(yardstick) ? rates_.at(yardstick) : 0; }

/// `slow` and `stall` last the whole run. The others strike in the second case, or in the only one.
Drill::Kind Runner::present_drill(const Case& item) const {
  const Drill::Kind kind = bench_.options.drill.kind;
  const bool lasts = kind == Drill::Kind::kSlow || kind == Drill::Kind::kStall;
  if (kind == Drill::Kind::kCorrupt && item.corrupt_in_any_place) return kind;
  return lasts || number_ == std::min(2, planned_cases_) ? kind : Drill::Kind::kNone;
}

std::vector<Record> Runner::run_side_by_side(const Suite& suite, std::vector<Case> cases, bool is_kept) {
  const int rank = bench_.world.rank();
  const Grouping groups = each_of(cases, [](const Case& item) { return item.groups.front(); });
  const auto own = std::ranges::find_if(cases, [&](const Case& item) { return !group_of(rank, item.groups).empty(); });
  Case& item = own != cases.end() ? *own : cases.front();
  item.groups = groups;
  number_ += is_kept ? 1 : 0;
  bench_.watchdog.enter(item.name + ", forming groups");
  if (rank == 0 && is_kept) std::ranges::for_each(cases, observer_.case_starting);
  CaseRun run(bench_, suite, item, is_kept ? present_drill(item) : Drill::Kind::kNone);
  const Record record = run.run(0);
  bench_.watchdog.enter(item.name + ", gathering results");
  const std::vector<std::string> by_rank = bench_.world.all_gather(run.reports() ? to_json(record) : "");
  std::vector<Record> records =
      each_of(groups, [&](const std::vector<int>& group) { return parse_record(by_rank[group.front()]); });
  if (rank == 0 && is_kept) observer_.case_finished(records);
  return records;
}

void Runner::run(Suite& suite, const std::vector<Case>& cases) {
  const bool is_root = bench_.world.rank() == 0;
  measure_missing(kCeilingCase, &Case::wants_ceiling, cases);
  measure_missing(kCopyCase, &Case::wants_copy_rate, cases);
  bench_.watchdog.enter("setting up the suite " + suite.spec().name);
  suite.set_up(cases, bench_);
  for (const Case& item : cases) {
    ++number_;
    bench_.watchdog.enter(item.name + ", forming groups");
    if (is_root) observer_.case_starting(item);
    CaseRun run(bench_, suite, item, present_drill(item));
    Record record = run.run(rate_of(kCeilingCase), [&](const std::optional<Record>& so_far, double seconds) {
      observer_.case_pausing(item);
      std::vector<Record> records = gather_records(bench_.world, so_far.value_or(Record{}), so_far.has_value());
      if (is_root) observer_.case_progressed(std::move(records), seconds, suite.duration(item).value_or(0));
    });
    const bool is_yardstick = item.name == kCeilingCase || item.name == kCopyCase;
    if (is_yardstick && (run.reports() || !rates_.contains(item.name))) rates_[item.name] = rate_in(record);
    if (const double copy = rate_of(kCopyCase); item.wants_copy_rate && copy > 0 && rate_in(record) > 0) {
      record.metrics.insert({{"copy_rate", copy}, {"share_of_copy", rate_in(record) / copy}});
    }
    bench_.watchdog.enter(item.name + ", gathering results");
    std::vector<Record> records = gather_records(bench_.world, record, run.reports());
    if (is_root) observer_.case_finished(std::move(records));
  }
}

}  // namespace rankbench
