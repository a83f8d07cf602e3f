#include "suites/decode_workload.hpp"

#include <algorithm>

#include "decode/step_check.hpp"
#include "suites/replay.hpp"

namespace rankbench {

DecodeWorkload::DecodeWorkload(const DecodeSpec& spec, Bench& bench, Team& team, const LogitBaseline& baseline,
                               const LinkProfile* link)
    : device_(bench.device),
      team_(team),
      baseline_(baseline),
      link_(link),
      steps_(bench.options.decode.steps),
      decoder_(device_, spec),
      footprint_(footprint_of(spec)),
      disconnected_(open_disconnected(device_)),
      token_(device_, std::vector{0.0F}) {
  // A real model's step pushes its own weights out of any cache; a small one needs help.
  std::vector<Launch> untimed;
  if (footprint_.weight_bytes_per_token < kCacheTurnovers * device_.info().cache_bytes) {
    untimed.push_back(device_.prepare(Evict{decoder_.ranges()}));
  }
  // So that no rank's sample includes waiting for another to arrive.
  untimed.push_back(communicator().all_reduce(token_.data(), token_.data(), 1, kF32));
  between_steps_ = in_sequence(untimed);
}

Work DecodeWorkload::work() const { return {footprint_.weight_bytes_per_token, 2 * footprint_.parameters_per_token}; }

void DecodeWorkload::restart() { decoder_.set_state({synthetic_token(spec(), spec().context), spec().context}); }

Check DecodeWorkload::check(bool corrupt) {
  restart();
  StepTrace trace = decoder_.trace_step(communicator());
  step_ = decoder_.record_step(communicator());

  // Stages come from the traced step and results from the recorded one, which is what gets timed: they agree only if
  // both are right. Beyond two GPUs, NCCL may add in another order inside a graph, so there the traced results stay.
  if (team_.group().size() <= 2 || !device_.info().is_gpu()) {
    restart();
    decoder_.logits().fill_bytes(0xFF);
    step_();
  }
  if (corrupt) damage_first_value(device_, decoder_.logits().data());
  trace.logits = decoder_.logits().download();
  trace.after = decoder_.state();
  Check result = check_step(spec(), team_.group(), trace);

  if (!is_projected() && baseline_.why_none.empty()) {
    logit_error_ =
        logit_error(sample_logits(decoder_, team_.group(), communicator(), &baseline_.sample), baseline_.sample);
  }
  return result;
}

void DecodeWorkload::describe(Record& record) const {
  int64_t memory = 0;
  for (const MemoryRange& range : decoder_.ranges()) memory += range.bytes;
  record.metrics["memory_bytes"] = static_cast<double>(memory);
  record.metrics["collectives_per_token"] = spec().shard.degree > 1 ? collectives_per_token(spec().model) : 0;
  if (is_projected()) {
    if (record.basis == Basis::kMeasured) record.basis = Basis::kProjected;
  } else if (logit_error_) {
    record.metrics["logit_error"] = *logit_error_;
    record.params.values["logit_baseline"] = baseline_.arm;
  } else {
    record.params.values["no_logit_baseline"] = baseline_.why_none;
  }
}

std::vector<double> DecodeWorkload::time_steps(const Stopwatch& stopwatch, const Launch& step, int count) {
  std::vector<double> seconds;
  while (std::ssize(seconds) < count) {
    restart();
    team_.group().barrier();
    const int steps = std::min(steps_, count - static_cast<int>(seconds.size()));
    const std::vector<double> more = stopwatch.time(steps, between_steps_, step);
    seconds.insert(seconds.end(), more.begin(), more.end());
  }
  return seconds;
}

std::vector<double> DecodeWorkload::sample(const Stopwatch& stopwatch, int count) {
  decoder_.take_distinct_experts();
  std::vector<double> seconds = time_steps(stopwatch, step_, count);
  distinct_experts_ = decoder_.take_distinct_experts();
  return seconds;
}

void DecodeWorkload::add_link_time(Record& record) const {
  const auto link_seconds =
      link_ != nullptr ? link_->seconds_per_token(spec().model, spec().shard.degree) : std::nullopt;
  if (!link_seconds) {
    record.samples.clear();
    record.reason = "no known link: only the time without communication was measured";
    return;
  }
  for (double& sample : record.samples) sample += *link_seconds;
  record.params.values["link"] = link_->name;
  record.params.values["link_source"] = link_->source;
}

std::optional<Check> DecodeWorkload::recheck() {
  Comparison comparison("finite", 0);
  require_finite(comparison, decoder_.logits().download());
  return comparison.result().passed() ? std::nullopt : std::optional(comparison.result());
}

void DecodeWorkload::conclude(Record& record, const Stopwatch& stopwatch) {
  double compute = median(record.samples);
  if (is_projected()) {
    add_link_time(record);
  } else if (spec().shard.degree > 1) {
    compute = median(team_.group().max_each(time_steps(stopwatch, decoder_.record_step(*disconnected_), steps_)));
  }
  record.metrics["compute_seconds"] = compute;
  if (spec().model.has_experts()) record.metrics["distinct_experts"] = distinct_experts_;
  if (record.samples.empty()) return;
  const double seconds = median(record.samples);
  record.metrics["tokens_per_second"] = 1 / seconds;
  record.metrics["tokens_per_second_per_gpu"] = 1 / seconds / spec().shard.degree;
  record.metrics["communication_share"] = std::max(0.0, 1 - compute / seconds);
}

}  // namespace rankbench
