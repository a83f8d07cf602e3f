#include "suites/arm_workload.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "decode/step_check.hpp"
#include "suites/replay.hpp"

namespace rankbench {

ArmWorkload::ArmWorkload(const ArmSetting& setting, Phase phase, Bench& bench, Team& team)
    : bench_(bench),
      team_(team),
      decoder_(bench.device, setting.spec, setting.weights),
      footprint_(footprint_of(setting.spec)),
      disconnected_(open_disconnected(bench.device)),
      phase_(phase),
      link_(setting.link),
      free_bytes_before_(setting.free_bytes_before),
      token_(bench.device, std::vector{0.0F}) {
  // A real model's step pushes its own weights out of any cache; a small one needs help.
  std::vector<Launch> untimed;
  if (footprint_.weight_bytes_per_token < kCacheTurnovers * bench.device.info().cache_bytes) {
    untimed.push_back(bench.device.prepare(Evict{decoder_.ranges()}));
  }
  // So that no rank's sample includes waiting for another to arrive.
  untimed.push_back(communicator().all_reduce(token_.data(), token_.data(), 1, kF32));
  between_samples_ = in_sequence(untimed);
}

Check ArmWorkload::check_against(StepTrace trace, const Launch& timed, bool corrupt) {
  // Beyond two GPUs NCCL need not add in the same order twice, so there the traced results stay.
  if (team_.group().size() <= 2 || !bench_.machine.on_gpus) {
    decoder_.logits().fill_bytes(0xFF);
    timed();
  }
  if (corrupt)
    damage_first_value(bench_.device,
                       decoder_.logits().data() + int64_t{spec().batch - 1} * spec().shard.vocabulary.count);
  decoder_.read_results(trace);
  return check_step(decoder_.state(), team_.group(), trace);
}

void ArmWorkload::describe(Record& record) const {
  int64_t memory = 0;
  for (const MemoryRange& range : decoder_.ranges()) memory += range.bytes;
  const ShardWeights& weights = *decoder_.state().weights;
  const bool on_gpus = bench_.machine.on_gpus;
  record.metrics["memory_bytes"] = static_cast<double>(memory);
  record.metrics["workspace_bytes"] = static_cast<double>(workspace_bytes(spec(), phase_, on_gpus));
  if (bench_.timed) record.metrics["setup_seconds"] = weights.seconds_to_make();
  if (bench_.timed && on_gpus) {
    const int64_t least_free = std::min(weights.least_free_bytes(), bench_.device.free_bytes());
    record.metrics["peak_memory_bytes"] = static_cast<double>(free_bytes_before_ - least_free);
  }
  if (is_projected() && record.basis == Basis::kMeasured) record.basis = Basis::kProjected;
}

std::optional<Check> ArmWorkload::recheck() {
  Comparison comparison("finite", 0);
  require_finite(comparison, decoder_.logits().download());
  return comparison.result().passed() ? std::nullopt : std::optional(comparison.result());
}

void ArmWorkload::conclude_with(Record& record, double compute_seconds, const Traffic& traffic, int64_t tokens) const {
  record.metrics["compute_seconds"] = compute_seconds;
  if (is_projected()) {
    const auto link_seconds = link_ ? link_->seconds_of(traffic, spec().shard.degree) : std::nullopt;
    if (!link_seconds) {
      record.samples.clear();
      const std::string cause =
          link_ ? fmt::format("the link has no all-reduce of {} GPUs at these sizes", spec().shard.degree)
                : "no known link";
      if (link_) record.params.values["link_lacks_sizes"] = link_->name;
      record.reason = cause + ": only the time without communication was measured";
      return;
    }
    for (double& sample : record.samples) sample += *link_seconds;
    record.params.values["link"] = link_->name;
    record.params.values["link_source"] = link_->source;
  }
  const double seconds = median(record.samples);
  record.metrics["tokens_per_second"] = static_cast<double>(tokens) / seconds;
  record.metrics["tokens_per_second_per_gpu"] = static_cast<double>(tokens) / seconds / spec().shard.degree;
  record.metrics["communication_share"] = std::max(0.0, 1 - compute_seconds / seconds);
}

}  // namespace rankbench
