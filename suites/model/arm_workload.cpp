#include "suites/model/arm_workload.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "collectives/providers.hpp"
#include "decode/blocks/step_check.hpp"
#include "decode/model/source.hpp"
#include "suites/runner/replay.hpp"

namespace rankbench {
namespace {

constexpr int kCallsOfALongGraph = 100;

}  // namespace

Model model_for(const RunOptions& options, const Machine& machine) {
  return options.decode.model ? *options.decode.model : find_model(machine.on_gpus ? "gpt-oss-20b" : "tiny-moe");
}

std::optional<LinkProfile> link_for(const Bench& bench) {
  const DecodeOptions& options = bench.options.decode;
  return options.link_by_gpu ? link_of_gpu(bench.device.info().name) : options.link;
}

void refuse_foreign_link(const Bench& bench) {
  if (const auto link = link_for(bench); link && link->of_cpus && bench.machine.on_gpus)
    throw UsageError("the --link run was on CPUs, and says nothing of these GPUs");
}

Params params_of(const Model& model, const Arm& arm) {
  return {{{"model", model.name},
           {"arm", arm.name()},
           {"tp", arm.degree},
           {"precision", arm.precision.name()},
           {"fp8_head", arm.fp8_head},
           {"w8a8", arm.fp8_activations},
           {"fp8_kv", arm.fp8_kv},
           {"nccl", arm.nccl},
           {"weights", model.kind_of_weights()}}};
}

ArmWorkload::ArmWorkload(const ArmSetting& setting, Phase phase, Bench& bench, Team& team)
    : bench_(bench),
      team_(team),
      decoder_(bench.device, setting.spec, setting.weights),
      footprint_(footprint_of(setting.spec)),
      local_(open_local(bench.device)),
      link_(setting.link),
      phase_(phase),
      free_bytes_before_(setting.free_bytes_before),
      token_(bench.device, std::vector{0.0F}) {
  // A real model's step pushes its own weights out of any cache; a small one needs help.
  std::vector<Launch> untimed;
  if (footprint_.weight_bytes_per_token < kCacheTurnovers * bench.device.info().cache_bytes) {
    untimed.push_back(bench.device.prepare(Evict{decoder_.ranges()}));
  }
  // So that no rank's sample includes waiting for another to arrive.
  untimed.push_back(team.communicator().all_reduce(token_.data(), token_.data(), 1, kF32));
  between_samples_ = in_sequence(untimed);
}

void ArmWorkload::choose_all_reduce(const Traffic& traffic) {
  const int degree = spec().shard.degree;
  traffic_ = traffic;
  choice_ = {&team_.communicator()};
  if (degree == 1) return;
  if (is_projected()) {
    const Projection& projection = projection_.emplace(bench_.device, degree, traffic, link_, !spec().arm.nccl);
    choice_ = {&projection.stand_in(), projection.loops_back(), projection.why_not_peer()};
    return;
  }
  if (!spec().arm.nccl && bench_.machine.on_gpus) choice_ = team_.providers().fastest(traffic, bench_.timed);
  if (link_ && team_.nodes() == 1 && bench_.timed)
    projection_.emplace(bench_.device, degree, traffic, link_, choice_.is_peer);
}

Check ArmWorkload::check_against(StepTrace trace, const Launch& timed, bool corrupt) {
  // Beyond two GPUs NCCL need not add in the same order twice, so there the traced results stay.
  if (team_.group().size() <= 2 || !bench_.machine.on_gpus || choice_.is_peer) {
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
  record.set(metric::kMemoryBytes, static_cast<double>(memory));
  record.metrics["workspace_bytes"] = static_cast<double>(workspace_bytes(spec(), phase_, on_gpus));
  if (bench_.timed) record.metrics["setup_seconds"] = weights.seconds_to_make();
  if (bench_.timed && on_gpus) {
    const int64_t least_free = std::min(weights.least_free_bytes(), bench_.device.free_bytes());
    record.set(metric::kPeakMemoryBytes, static_cast<double>(free_bytes_before_ - least_free));
  }
  if (is_projected() && record.basis == Basis::kMeasured) record.basis = Basis::kProjected;
  if (spec().shard.degree > 1) describe_all_reduce(record);
}

void ArmWorkload::describe_all_reduce(Record& record) const {
  record.params.set(param::kAllReduce, choice_.is_peer ? kPeerProvider : library_name(bench_.machine.on_gpus));
  if (!choice_.why_not_peer.empty()) record.params.set(param::kNoPeerAllReduce, choice_.why_not_peer);
  if (!choice_.race) return;
  record.metrics["raced_peer_seconds"] = choice_.race->peer;
  record.metrics["raced_nccl_seconds"] = choice_.race->library;
}

std::optional<Check> ArmWorkload::recheck() {
  Comparison comparison("finite", 0);
  require_finite(comparison, decoder_.logits().download());
  return comparison.result().passed() ? std::nullopt : std::optional(comparison.result());
}

/// Returns what the link adds to the shard's time.
std::optional<double> ArmWorkload::project(Record& record, double shard_seconds) const {
  if (projection_->loops_back()) {
    record.set(metric::kLoopbackSeconds, shard_seconds);
    const auto commonest = std::ranges::max_element(traffic_, {}, &Traffic::value_type::second);
    record.metrics["exchange_seconds"] =
        seconds_alone(bench_.device, projection_->stand_in(), {{commonest->first, 1}}, kCallsOfALongGraph);
  }
  const std::optional<Projection::Addition> addition = projection_->addition();
  if (!addition) return std::nullopt;
  record.metrics["link_seconds"] = addition->seconds;
  record.params.values["link"] = link_->name;
  record.params.set(param::kLinkSource, addition->source);
  return addition->seconds;
}

void ArmWorkload::note_lack_of_link(Record& record, const std::string& consequence) const {
  record.samples.clear();
  if (link_) record.params.set(param::kLinkLacksSizes, link_->name);
  record.reason = (link_ ? fmt::format("the link has no all-reduce of {} GPUs at these sizes", spec().shard.degree)
                         : "no known link") +
                  consequence;
}

double ArmWorkload::conclude_with(Record& record, const TimeWith& time_with, int64_t tokens) const {
  const int degree = spec().shard.degree;
  const double own = median(record.samples);
  // The library's collectives hold back the next kernel however fast they are. Ours do not.
  double compute = own;
  if (choice_.is_peer) {
    compute = time_with(*local_);
    // A batch's kernels can run a little faster around a looped-back exchange, which must not cancel the wire's time.
    if (is_projected()) compute = std::min(compute, own);
  } else if (degree > 1 && !is_projected()) {
    const std::unique_ptr<Communicator> disconnected = open_disconnected(bench_.device);
    compute = time_with(*disconnected);
  }
  record.set(metric::kComputeSeconds, compute);

  if (is_projected()) {
    const std::optional<double> added = project(record, own);
    if (!added) {
      note_lack_of_link(record, ": only the time without communication was measured");
      return compute;
    }
    for (double& sample : record.samples) sample += *added;
  } else if (projection_) {
    const double shard = choice_.is_peer ? time_with(projection_->stand_in()) : compute;
    if (const auto added = project(record, shard)) record.set(metric::kProjectedSeconds, shard + *added);
  }
  const double seconds = median(record.samples);
  record.set(metric::kTokensPerSecond, static_cast<double>(tokens) / seconds);
  record.set(metric::kTokensPerSecondPerGpu, static_cast<double>(tokens) / seconds / degree);
  record.set(metric::kCommunicationShare, std::max(0.0, 1 - compute / seconds));
  return compute;
}

}  // namespace rankbench
