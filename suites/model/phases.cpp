// The workloads of an arm's two phases: decode steps, and prefill.
#include <algorithm>

#include "decode/engine/prefill.hpp"
#include "suites/model/arm_workload.hpp"

namespace rankbench {
namespace {

class DecodeWorkload final : public ArmWorkload {
 public:
  DecodeWorkload(const ArmSetting& setting, const LogitBaseline& baseline, Bench& bench, Team& team)
      : ArmWorkload(setting, Phase::kDecode, bench, team),
        baseline_(baseline),
        steps_(bench.options.decode.steps),
        experts_a_step_(spec().model.routed_mlps()) {
    decoder_.state().fill_with_synthetic_prompts();
  }

  [[nodiscard]] Work work() const override {
    const double more_experts = experts_a_step_ - spec().model.routed_mlps();
    const int64_t weights = footprint_.weight_bytes_per_token +
                            static_cast<int64_t>(more_experts * static_cast<double>(footprint_.expert_bytes));
    return {.bytes = weights,
            .flops = 2 * footprint_.parameters_per_token * spec().batch,
            .floor_bytes = weights + state_bytes_moved(spec(), spec().context + steps_ / 2)};
  }

  Check check(bool corrupt) override {
    choose_all_reduce(traffic_of(spec(), {{spec().batch, 1}}));
    restart();
    const StepTrace trace = decoder_.trace_step(communicator());
    step_ = decoder_.record_step(communicator());
    const Launch rewind = [this] {
      decoder_.state().rewind();
      restart();
    };
    Check result = check_against(trace, in_sequence({rewind, step_}), corrupt);

    if (!is_projected() && baseline_.why_none.empty()) {
      logit_error_ =
          logit_error(sample_logits(decoder_, team_.group(), communicator(), &baseline_.sample), baseline_.sample);
    }
    if (spec().model.has_experts() && spec().batch > 1 && bench_.timed) count_experts_a_step();
    return result;
  }

  void describe(Record& record) const override {
    ArmWorkload::describe(record);
    // The argmax takes one more.
    record.set(metric::kCollectivesPerToken, spec().shard.degree > 1 ? all_reduces_per_token(spec()) + 1 : 0);
    if (footprint_.recurrent_bytes > 0) {
      // At position 0 there is no KV cache to read.
      record.set(metric::kRecurrentShare,
                 static_cast<double>(state_bytes_moved(spec(), 0)) / static_cast<double>(work().floor_bytes));
    }
    if (logit_error_) {
      record.set(metric::kLogitError, *logit_error_);
      record.params.set(param::kLogitBaseline, baseline_.arm);
    } else if (!is_projected()) {
      record.params.set(param::kNoLogitBaseline, baseline_.why_none);
    }
  }

  std::vector<double> measure(const Stopwatch& stopwatch, int /*trials*/) override { return sample(stopwatch, steps_); }

  std::vector<double> sample(const Stopwatch& stopwatch, int count) override {
    return time_steps(stopwatch, step_, count);
  }

  void conclude(Record& record, const Stopwatch& stopwatch) override {
    if (spec().model.has_experts()) record.set(metric::kDistinctExperts, experts_a_step_);
    const auto time_with = [&](Communicator& other) { return time_of(stopwatch, decoder_.record_step(other)); };
    const double compute = conclude_with(record, time_with, spec().batch);
    if (bench_.options.decode.breakdown) break_down(record, stopwatch, compute);
  }

 private:
  void restart() const { decoder_.set_synthetic_input(spec().context); }

  /// A batch reads as many experts as its tokens choose between them, which only running it can tell.
  void count_experts_a_step() {
    restart();
    static_cast<void>(decoder_.take_distinct_experts());
    experts_a_step_ = 0;
    for (int step = 0; step < steps_; ++step) {
      step_();
      experts_a_step_ += decoder_.take_distinct_experts() / steps_;
    }
  }

  std::vector<double> time_steps(const Stopwatch& stopwatch, const Launch& step, int count) {
    std::vector<double> seconds;
    while (std::ssize(seconds) < count) {
      restart();
      team_.group().barrier();
      const int steps = std::min(steps_, count - static_cast<int>(seconds.size()));
      const std::vector<double> more = stopwatch.time(steps, between_samples_, step);
      seconds.insert(seconds.end(), more.begin(), more.end());
    }
    return seconds;
  }

  double time_of(const Stopwatch& stopwatch, const Launch& step) {
    return median(team_.group().max_each(time_steps(stopwatch, step, steps_)));
  }

  double time_alone(const Stopwatch& stopwatch, StepPart last_part) {
    return time_of(stopwatch, decoder_.record_step(*local_, last_part));
  }

  /// Kernels overlap, so a part has no time of its own: each is given what it adds to the parts before it.
  void break_down(Record& record, const Stopwatch& stopwatch, double compute) {
    const bool parallel = spec().shard.degree > 1;
    const double whole = parallel ? time_alone(stopwatch, StepPart::kMlp) : compute;
    double before = 0;
    const auto add = [&](Metric part, double seconds) {
      record.set(part, std::max(0.0, seconds - before));
      before = std::max(before, seconds);
    };
    add(metric::kHeadSeconds, time_alone(stopwatch, StepPart::kHead));
    add(metric::kProjectionSeconds, time_alone(stopwatch, StepPart::kProjections));
    add(metric::kAttentionSeconds, time_alone(stopwatch, StepPart::kAttention));
    add(metric::kMlpSeconds, whole);
    if (!record.samples.empty()) add(metric::kAllReduceSeconds, median(record.samples));
  }

  LogitBaseline baseline_;
  int steps_;
  double experts_a_step_;  // in each layer
  Launch step_;
  std::optional<double> logit_error_;
};

constexpr double kSamplingSeconds = 2;  // a long prefill takes fewer samples than --trials, but at least three
constexpr int kLeastSamples = 3;

class PrefillWorkload final : public ArmWorkload {
 public:
  PrefillWorkload(const ArmSetting& setting, Bench& bench, Team& team)
      : ArmWorkload(setting, Phase::kPrefill, bench, team), prefill_(decoder_) {}

  [[nodiscard]] Work work() const override {
    return {.flops = static_cast<int64_t>(prefill_flops(spec())), .limit = Limit::kCompute};
  }

  Check check(bool corrupt) override {
    choose_all_reduce(prefill_.traffic());
    const StepTrace trace = prefill_.trace(communicator());
    run_ = prefill_.run(communicator());
    Check result = check_against(trace, run_, corrupt);
    if (bench_.timed) seconds_ = team_.group().max(bench_.device.time(1, {}, run_).front());
    return result;
  }

  std::vector<double> measure(const Stopwatch& stopwatch, int trials) override {
    return sample(stopwatch, static_cast<int>(std::min<double>(
                                 trials, std::max<double>(kLeastSamples, kSamplingSeconds / seconds_))));
  }

  std::vector<double> sample(const Stopwatch& stopwatch, int count) override {
    return time_prompts(stopwatch, run_, count);
  }

  void conclude(Record& record, const Stopwatch& stopwatch) override {
    const auto time_with = [&, count = static_cast<int>(record.samples.size())](Communicator& other) {
      return median(team_.group().max_each(time_prompts(stopwatch, prefill_.run(other), count)));
    };
    conclude_with(record, time_with, int64_t{spec().batch} * spec().context);
  }

 private:
  std::vector<double> time_prompts(const Stopwatch& stopwatch, const Launch& run, int count) {
    team_.group().barrier();
    return stopwatch.time(count, between_samples_, run);
  }

  Prefill prefill_;
  Launch run_;
  double seconds_ = 0;  // of one run
};

}  // namespace

std::unique_ptr<Workload> decode_workload(const ArmSetting& setting, const LogitBaseline& baseline, Bench& bench,
                                          Team& team) {
  return std::make_unique<DecodeWorkload>(setting, baseline, bench, team);
}

std::unique_ptr<Workload> prefill_workload(const ArmSetting& setting, Bench& bench, Team& team) {
  return std::make_unique<PrefillWorkload>(setting, bench, team);
}

}  // namespace rankbench
