// One arm under a fixed number of requests in flight. Its samples are the followed requests' TPOTs.
#include "suites/model/serve.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/units.hpp"
#include "decode/blocks/step_check.hpp"
#include "decode/serving/ledger.hpp"
#include "decode/serving/server.hpp"
#include "suites/model/arm_workload.hpp"
#include "suites/runner/replay.hpp"

namespace rankbench {
namespace {

// For which a case takes new requests to follow.
constexpr double kGpuServingSeconds = 30;
constexpr double kCpuServingSeconds = 5;
constexpr double kPilotSeconds = 1.5;
constexpr int kPilotRequests = 4;

// Between two stretches the host plans the next and the ranks agree on the times, while the loop's clock stands still.
constexpr double kStretchSeconds = 1;
constexpr int kFirstStretch = 8;
constexpr int kLongestStretch = 1024;

LengthsOf lengths_of(const RunOptions& options) {
  return options.serve.listed.empty() ? lengths_around(options.serve.mean, options.seed)
                                      : lengths_among(options.serve.listed, options.seed);
}

class ServeWorkload final : public ArmWorkload {
 public:
  ServeWorkload(const Case& item, const ArmSetting& setting, Bench& bench, Team& team)
      : ArmWorkload(setting, Phase::kPrefill, bench, team),
        name_(item.name),
        is_pilot_(item.params[kPilot]),
        start_(Scheduler::in_steady_state(lengths_of(bench.options), spec().batch, spec().pass_tokens)),
        scheduler_(start_),
        disconnected_(open_disconnected(bench.device)) {
    decoder_.state().fill_with_synthetic_prompts();
  }

  [[nodiscard]] Work work() const override { return {.limit = Limit::kLink}; }

  Check check(bool corrupt) override {
    choose_all_reduce(traffic_of(spec(), {{spec().batch, 1}}));
    server_.emplace(decoder_, communicator(), is_projected() ? *disconnected_ : team_.communicator());
    if (is_pilot_) {
      const std::vector<Launch> first = server_->prepare(next_passes(1));
      first.front()();
      Comparison comparison("finite", 0);
      require_finite(comparison, decoder_.logits().download());
      return comparison.result();
    }
    // The sequences' state is synthetic, so passes may be left out on the way to one of each kind.
    ServingPass pass = scheduler_.next();
    while (pass.prompts.empty() || !pass.prompts.front().gives_token) pass = scheduler_.next();
    StepTrace trace = server_->trace(pass);
    if (corrupt) trace.logits[int64_t{pass.prompts.front().slot} * spec().shard.vocabulary.count] = NAN;
    const Check mixed = check_step(decoder_.state(), team_.group(), trace);
    for (int passes = 0; passes < kLongestStretch && scheduler_.has_waiting_prompts(); ++passes) scheduler_.next();
    const Check next = check_step(decoder_.state(), team_.group(), server_->trace(scheduler_.next()));
    return mixed.passed() && !next.passed() ? next : mixed;
  }

  std::vector<double> sample(const Stopwatch& stopwatch, int count) override {
    return time_passes(stopwatch, next_passes(count));
  }

  std::vector<double> measure(const Stopwatch& stopwatch, int /*trials*/) override {
    if (is_projected()) step_addition_ = projection_->addition();
    if (is_projected() && !(step_addition_ && link_seconds(spec().pass_tokens))) return {};
    if (bench_.machine.on_gpus) server_->warm_up();
    // However long the warm-up was, the same requests are measured.
    scheduler_ = start_;
    const ServeOptions& options = bench_.options.serve;
    Ledger& ledger =
        ledger_.emplace(spec().batch, options.requests,
                        options.seconds.value_or(bench_.machine.on_gpus ? kGpuServingSeconds : kCpuServingSeconds));
    const auto is_done = [&, &served = ledger.served()] {
      return ledger.is_complete() || (is_pilot_ && served.seconds > kPilotSeconds &&
                                      std::ssize(served.ttfts) >= std::min(kPilotRequests, ceil_div(spec().batch, 4)));
    };
    const auto start = Clock::now();
    double busy = 0;
    for (int count = kFirstStretch; !is_done();) {
      bench_.watchdog.enter(fmt::format("{}, serving for {:.0f} s", name_, busy));
      const std::vector<ServingPass> passes = next_passes(count);
      const std::vector<double> seconds = time_passes(stopwatch, passes);
      for (int i = 0; i < count; ++i) ledger.add(passes[i], seconds[i] + added_to(passes[i]));
      const double sum = std::reduce(seconds.begin(), seconds.end());
      busy += sum;
      count =
          static_cast<int>(std::clamp<double>(count * kStretchSeconds / sum, 1, std::min(4 * count, kLongestStretch)));
    }
    idle_share_ = std::max(0.0, 1 - busy / seconds_since(start));
    return ledger.served().tpots;
  }

  void conclude(Record& record, const Stopwatch& /*stopwatch*/) override {
    if (!ledger_) return note_lack_of_link(record, "");
    const Served& served = ledger_->served();
    const double rate = static_cast<double>(served.output_tokens) / served.seconds;
    const Summary ttft = summarize(served.ttfts);
    const Summary tpot = served.tpots.empty() ? Summary{} : summarize(served.tpots);
    record.set(metric::kTokensPerSecond, rate);
    record.set(metric::kOutputTokensPerSecondPerGpu, rate / spec().shard.degree);
    record.set(metric::kTtftP50Seconds, ttft.median);
    record.set(metric::kTtftP99Seconds, ttft.p99);
    record.set(metric::kTpotP50Seconds, tpot.median);
    record.set(metric::kTpotP99Seconds, is_pilot_ ? served.mean_gap() : tpot.p99);
    if (is_pilot_) return;
    record.set(metric::kGapP50Seconds, served.gap_at(0.5));
    record.set(metric::kGapP99Seconds, served.gap_at(0.99));
    record.set(metric::kRequests, static_cast<double>(served.lifetimes.size()));
    record.metrics.insert({{"requests_per_second", static_cast<double>(served.ended_requests) / served.seconds},
                           {"mean_request_seconds", summarize(served.lifetimes).mean},
                           {"served_seconds", served.seconds},
                           {"idle_share", idle_share_}});
    if (!is_projected()) return;
    record.params.values["link"] = link_->name;
    record.params.set(param::kLinkSource, step_addition_->source);
  }

 private:
  std::vector<ServingPass> next_passes(int count) {
    std::vector<ServingPass> passes(count);
    for (ServingPass& pass : passes) pass = scheduler_.next();
    return passes;
  }

  /// By the clock of whichever shard is behind.
  std::vector<double> time_passes(const Stopwatch& stopwatch, const std::vector<ServingPass>& passes) {
    const std::vector<Launch> launches = server_->prepare(passes);
    size_t next = 0;
    team_.group().barrier();
    std::vector<double> seconds = stopwatch.time(static_cast<int>(passes.size()), {}, [&] { launches[next++](); });
    std::partial_sum(seconds.begin(), seconds.end(), seconds.begin());
    seconds = team_.group().max_each(seconds);
    std::adjacent_difference(seconds.begin(), seconds.end(), seconds.begin());
    return seconds;
  }

  /// Of a mixed pass of that many rows.
  [[nodiscard]] std::optional<double> link_seconds(int rows) const {
    return link_->seconds_of(link_->library, traffic_of(spec(), {{1, rows}}), spec().shard.degree);
  }

  double added_to(const ServingPass& pass) {
    if (!is_projected()) return 0;
    if (pass.prompts.empty()) return step_addition_->seconds;
    const auto [known, is_new] = link_seconds_.try_emplace(server_->rows_of(pass));
    if (is_new) known->second = link_seconds(known->first).value_or(*link_seconds(spec().pass_tokens));
    return known->second;
  }

  std::string name_;
  bool is_pilot_;
  Scheduler start_;
  Scheduler scheduler_;
  std::unique_ptr<Communicator> disconnected_;
  std::optional<Server> server_;
  std::optional<Ledger> ledger_;
  std::optional<Projection::Addition> step_addition_;
  std::map<int, double> link_seconds_;
  double idle_share_ = 0;
};

class ServeSuite final : public Suite {
 public:
  ServeSuite() : Suite("serve") {}

  std::unique_ptr<Workload> build(const Case& item, Bench& bench, Team& team) const override {
    const ServeOptions& options = bench.options.serve;
    const DecodeSpec spec = serving_spec(
        model_for(bench.options, bench.machine), parse_arms(item.params.text("arm")).front(), team.group().rank(),
        item.params.small_integer("concurrency"), longest_request(options), options.chunk, bench.options.seed);
    if (!weights_ || std::pair(spec.arm, spec.shard.index) != shard_of_weights_) {
      weights_.reset();
      free_bytes_before_ = bench.device.free_bytes();
      weights_ = std::make_shared<ShardWeights>(bench.device, spec);
      shard_of_weights_ = {spec.arm, spec.shard.index};
    }
    return std::make_unique<ServeWorkload>(item, ArmSetting{spec, weights_, link_for(bench), free_bytes_before_}, bench,
                                           team);
  }

 private:
  mutable std::shared_ptr<const ShardWeights> weights_;  // kept for the next case, which is mostly of the same arm
  mutable std::pair<Arm, int> shard_of_weights_;
  mutable int64_t free_bytes_before_ = 0;
};

const SuiteRegistration kServeSuite("serve", [] { return std::make_unique<ServeSuite>(); });

}  // namespace
}  // namespace rankbench
