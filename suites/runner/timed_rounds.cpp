// The part of CaseRun for a case that lasts a given time.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "suites/runner/case_run.hpp"
#include "suites/runner/series.hpp"

namespace rankbench {
namespace {

constexpr double kRoundSeconds = 0.5;  // well within any deadline, and long beside the barrier between rounds
constexpr int kLeastRounds = 8;
constexpr double kMostLaunchesARound = 1000;

// The GPUs idle while their records are gathered, so the gaps between saves double up to the longest.
constexpr double kFirstSaveSeconds = 4;
constexpr double kLongestUnsavedSeconds = 30;

}  // namespace

void CaseRun::endure(double seconds, const Progress& progress) {
  const double delay = delay_of_drill();
  const double round_seconds = std::min(kRoundSeconds, seconds / kLeastRounds);
  const auto elapsed = [start = std::chrono::steady_clock::now()] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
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

}  // namespace rankbench
