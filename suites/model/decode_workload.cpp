#include "suites/model/decode_workload.hpp"

#include <algorithm>

namespace rankbench {
namespace {

class DecodeWorkload final : public ArmWorkload {
 public:
  DecodeWorkload(const ArmSetting& setting, const LogitBaseline& baseline, Bench& bench, Team& team)
      : ArmWorkload(setting, Phase::kDecode, bench, team),
        baseline_(baseline),
        steps_(bench.options.decode.steps),
        experts_a_step_(spec().model.routed_mlps()) {
    decoder_.state().cache.fill_with_synthetic_prompts();
  }

  [[nodiscard]] Work work() const override {
    const double more_experts = experts_a_step_ - spec().model.routed_mlps();
    const int64_t weights = footprint_.weight_bytes_per_token +
                            static_cast<int64_t>(more_experts * static_cast<double>(footprint_.expert_bytes));
    return {.bytes = weights,
            .flops = 2 * footprint_.parameters_per_token * spec().batch,
            .floor_bytes = weights + cache_bytes_read(spec(), spec().context + steps_ / 2)};
  }

  Check check(bool corrupt) override {
    choose_all_reduce(traffic_of(spec(), {{spec().batch, 1}}));
    restart();
    const StepTrace trace = decoder_.trace_step(communicator());
    step_ = decoder_.record_step(communicator());
    Check result = check_against(trace, in_sequence({[this] { restart(); }, step_}), corrupt);

    if (!is_projected() && baseline_.why_none.empty()) {
      logit_error_ =
          logit_error(sample_logits(decoder_, team_.group(), communicator(), &baseline_.sample), baseline_.sample);
    }
    if (spec().model.has_experts() && spec().batch > 1 && bench_.timed) count_experts_a_step();
    return result;
  }

  void describe(Record& record) const override {
    ArmWorkload::describe(record);
    record.metrics["collectives_per_token"] = spec().shard.degree > 1 ? collectives_per_token(spec().model) : 0;
    if (logit_error_) {
      record.metrics["logit_error"] = *logit_error_;
      record.params.values["logit_baseline"] = baseline_.arm;
    } else if (!is_projected()) {
      record.params.values["no_logit_baseline"] = baseline_.why_none;
    }
  }

  [[nodiscard]] int sample_count(int /*trials*/) const override { return steps_; }

  std::vector<double> sample(const Stopwatch& stopwatch, int count) override {
    return time_steps(stopwatch, step_, count);
  }

  void conclude(Record& record, const Stopwatch& stopwatch) override {
    if (spec().model.has_experts()) record.metrics["distinct_experts"] = experts_a_step_;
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
    const auto add = [&](const char* key, double seconds) {
      record.metrics[key] = std::max(0.0, seconds - before);
      before = std::max(before, seconds);
    };
    add("head_seconds", time_alone(stopwatch, StepPart::kHead));
    add("projection_seconds", time_alone(stopwatch, StepPart::kProjections));
    add("attention_seconds", time_alone(stopwatch, StepPart::kAttention));
    add("mlp_seconds", whole);
    if (!record.samples.empty()) add("all_reduce_seconds", median(record.samples));
  }

  LogitBaseline baseline_;
  int steps_;
  double experts_a_step_;  // in each layer
  Launch step_;
  std::optional<double> logit_error_;
};

}  // namespace

std::unique_ptr<Workload> decode_workload(const ArmSetting& setting, const LogitBaseline& baseline, Bench& bench,
                                          Team& team) {
  return std::make_unique<DecodeWorkload>(setting, baseline, bench, team);
}

}  // namespace rankbench
