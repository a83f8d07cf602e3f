// Every key of schema "rankbench/1", in the order in which it is written. results/run.schema.json
// says what each means.
#pragma once

#include <array>
#include <cmath>

#include "core/json.hpp"
#include "core/secrets.hpp"
#include "results/analysis/decode_answer.hpp"
#include "results/analysis/serving_answer.hpp"
#include "results/schema/run.hpp"

namespace rankbench {

enum class Completeness { kIncomplete, kComplete };

inline const char* name_of(Completeness value) { return value == Completeness::kComplete ? "complete" : "incomplete"; }

inline auto choices_of(Completeness /*type*/) { return std::array{Completeness::kIncomplete, Completeness::kComplete}; }
inline auto choices_of(Outcome /*type*/) { return std::array{Outcome::kPass, Outcome::kFail, Outcome::kIncomplete}; }
inline auto choices_of(Scope /*type*/) { return all_scopes(); }

inline auto choices_of(Status /*type*/) {
  return std::array{Status::kOk, Status::kSkipped, Status::kWrong, Status::kError};
}

inline auto choices_of(Basis /*type*/) {
  return std::array{Basis::kMeasured, Basis::kShared, Basis::kProjected, Basis::kImported};
}

inline auto choices_of(Culprit /*type*/) {
  return std::array{Culprit::kGpu, Culprit::kNode, Culprit::kLink, Culprit::kFleet};
}

inline auto choices_of(Standing /*type*/) {
  return std::array{Standing::kAccepted, Standing::kIncomplete, Standing::kHeld, Standing::kRejected};
}

inline double read_duration(const json::Value& value) {
  const double seconds = json::number_of(value);
  if (seconds <= 0) throw UsageError(fmt::format("{} is not a positive time", seconds));
  return seconds;
}

/// A parameter that is a list or an object is a later version's, and is ignored.
inline std::map<std::string, Param> read_params(const json::Value& object) {
  std::map<std::string, Param> params;
  for (const auto& [key, value] : json::members_of(object)) {
    const json::Type type = json::type_of(*value);
    const std::optional<int64_t> whole = json::integer_in(*value);
    if (type == json::Type::kString) params[std::string(key)] = json::read<std::string>(*value);
    if (type == json::Type::kBoolean) params[std::string(key)] = json::boolean_of(*value);
    if (type == json::Type::kNumber) params[std::string(key)] = whole ? Param(*whole) : json::number_of(*value);
  }
  return params;
}

inline void fields(json::Fields& field, Summary& seconds) {
  field.required("median", seconds.median, read_duration);
  field.required("min", seconds.min, read_duration);
  field.required("max", seconds.max, read_duration);
  field.required("mean", seconds.mean, read_duration);
  field.required("stddev", seconds.stddev);
  field.required("p90", seconds.p90, read_duration);
  field.required("p99", seconds.p99, read_duration);
}

inline void fields(json::Fields& field, Check& check) {
  if (field.is_reading()) check.relative_error = INFINITY;  // which is written as null
  field.required("method", check.method);
  field.optional("relative_error", check.relative_error);
  field.optional("bound", check.bound);
}

inline void fields(json::Fields& field, Record& record) {
  field.required("case", record.name);
  field.required("suite", record.suite);
  field.required("provider", record.provider);
  field.required("ranks", record.ranks);
  if (field.is_reading() && record.ranks.empty()) throw UsageError("'ranks' is empty");
  field.optional("params", record.params.values, read_params);
  field.optional("attempt", record.attempt);
  field.required("status", record.status);
  field.required("basis", record.basis);
  field.sparse("reason", record.reason);
  field.optional("bytes", record.bytes);
  field.optional("flops", record.flops);
  field.sparse("launches_per_sample", record.launches_per_sample);
  field.sparse("seconds", record.seconds);
  field.sparse("samples", record.samples);
  field.sparse("check", record.check);
  field.optional("metrics", record.metrics);
}

inline void fields(json::Fields& field, DeviceInfo& device) {
  field.required("kind", device.kind);
  field.required("name", device.name);
  if (field.is_reading() || device.is_gpu()) {
    field.optional("uuid", device.uuid);
    field.optional("index", device.index);
  }
  field.optional("processors", device.processors);
  field.optional("memory_bytes", device.memory_bytes);
  field.optional("cache_bytes", device.cache_bytes);
  field.sparse("peak_bandwidth", device.peak_bandwidth);
  field.optional("details", device.details);
}

inline void fields(json::Fields& field, RankInfo& rank) {
  field.required("rank", rank.rank);
  field.required("host", rank.host);
  field.optional("local_rank", rank.local_rank);
  field.required("device", rank.device);
  field.optional("libraries", rank.libraries);
  field.optional("environment", rank.environment,
                 [](const json::Value& value) { return without_secrets(json::read<Labels>(value)); });
  field.sparse("cpus", rank.cpus);
  field.sparse("gpu_cpus", rank.gpu_cpus);
  field.sparse("inventory", rank.inventory);
  field.sparse("counters", rank.counters);
}

inline void fields(json::Fields& field, HealthReading& reading) {
  field.required("rank", reading.rank);
  field.required("name", reading.name);
  field.sparse("part", reading.part);
  field.sparse("code", reading.code);
  field.sparse("fatal", reading.fatal);
  field.sparse("during", reading.during);
  field.sparse("earlier", reading.earlier);
  field.sparse("value", reading.value);
  field.sparse("seconds", reading.seconds);
  field.sparse("limit", reading.limit);
  field.sparse("text", reading.text);
}

inline void fields(json::Fields& field, RunInfo& info) {
  field.required_as<Completeness>("status", info.complete);
  field.required("outcome", info.outcome);
  field.derived("exit_code", static_cast<int>(info.outcome));
  field.optional("started", info.started);
  field.optional("duration", info.duration);
  field.optional("command", info.command);
  field.optional("version", info.version);
  field.optional("commit", info.commit);
  field.required("world_size", info.world_size);
  field.optional("planned_cases", info.planned_cases);
  field.optional("seed", info.seed);
  field.optional("suspect_ranks", info.suspect_ranks);
  field.optional("notices", info.notices);
  field.sparse("reason", info.reason);
  field.sparse("drill", info.drill);
}

inline void fields(json::Fields& field, RequiredCase& item) {
  field.optional("stage", item.stage);
  field.required("case", item.name);
  field.required("on", item.scope);
  field.sparse("rounds", item.rounds);
  field.sparse("seconds", item.seconds);
  field.sparse("by_switch", item.by_switch);
}

inline void fields(json::Fields& field, Requirements& plan) {
  field.optional("name", plan.plan);
  field.optional("retests", plan.retests);
  field.required("cases", plan.cases);
  field.sparse("nodes", plan.nodes);
  field.sparse("gpus_per_node", plan.gpus_per_node);
  field.sparse("criteria_file", plan.criteria_file);
  field.sparse("criteria", plan.criteria_text);
  field.sparse("baseline", plan.baseline);
  field.sparse("line_rate", plan.line_rate);
  field.sparse("floors", plan.floors);
}

inline void fields(json::Fields& field, Location& place) {
  field.required("host", place.host);
  field.sparse("slurm_name", place.slurm_name);
  field.sparse("gpu", place.gpu);
  field.sparse("bus_id", place.bus_id);
  field.sparse("serial", place.serial);
  field.sparse("port", place.port);
}

inline void fields(json::Fields& field, Finding& finding) {
  field.required("kind", finding.kind);
  field.optional("hosts", finding.hosts);
  field.optional("ranks", finding.ranks);
  field.optional("gpus", finding.gpus);
  field.optional("case", finding.name);
  field.optional("rule", finding.rule);
  field.optional("measured", finding.measured);
  field.optional("expected", finding.expected);
  field.optional("unit", finding.unit);
  field.optional("detail", finding.detail);
  field.optional("other_cases", finding.other_cases);
  field.optional("reproduce", finding.reproduce);
  field.sparse("fails_at", finding.fails_at);
  field.sparse("healthy", finding.healthy);
  field.sparse("where", finding.where);
  field.sparse("switch", finding.switch_name);
  field.sparse("drain", finding.drain);
}

inline void fields(json::Fields& field, Cleared& cleared) {
  fields(field, cleared.finding);
  field.required("by", cleared.by);
  field.optional("reason", cleared.reason);
}

inline void fields(json::Fields& field, NodeStanding& node) {
  field.required("host", node.host);
  field.sparse("slurm_name", node.slurm_name);
  field.required("status", node.status);
}

inline void fields(json::Fields& field, Attainment& row) {
  field.required("case", row.name);
  field.optional("among", row.among);
  field.optional("unit", row.unit);
  field.sparse("floor", row.floor);
  field.sparse("relative", row.relative);
  field.sparse("worst", row.worst);
  field.sparse("median", row.median);
  field.sparse("worst_on", row.worst_on);
  field.optional("failed", row.failed);
}

inline void fields(json::Fields& field, Verdict& verdict) {
  field.required("status", verdict.status);
  field.optional("exclude", verdict.exclude);
  field.optional("resume", verdict.resume);
  field.optional("findings", verdict.findings);
  field.optional("warnings", verdict.warnings);
  field.optional("cleared", verdict.cleared);
  field.optional("missing", verdict.missing);
  field.optional("not_covered", verdict.not_covered);
  field.optional("notes", verdict.notes);
  field.optional("pairs_tested", verdict.pairs_tested);
  field.optional("pairs_total", verdict.pairs_total);
  field.sparse("nodes", verdict.nodes);
  field.sparse("requirements", verdict.requirements);
}

inline void fields(json::Fields& field, const Gain& gain) {
  field.derived("cause", gain.cause == Gain::Cause::kPrecision ? "precision" : "gpus");
  field.derived("from", gain.from);
  field.derived("to", gain.to);
  field.derived("speedup", gain.speedup);
  field.derived("basis", gain.basis);
}

inline void fields(json::Fields& field, const DecodeAnswer& answer) {
  field.derived("model", answer.model);
  field.derived("batch", answer.batch);
  field.derived("context", answer.context);
  if (answer.steps) field.derived("steps", answer.steps);
  for (const auto& [suffix, contest] : {std::pair{"", &answer.for_one_user}, {"_per_gpu", &answer.per_gpu}}) {
    field.derived(std::string("basis") + suffix, contest->basis);
    field.derived(std::string("winner") + suffix, contest->winner);
    field.derived(std::string("gap") + suffix, contest->gap);
  }
  field.derived("break_even_seconds", answer.break_even_seconds);
  field.derived("sentence", answer.sentence);
  field.derived("gains", answer.gains);
}

inline void fields(json::Fields& field, const ServingArm& arm) {
  field.derived("arm", arm.arm);
  field.derived("basis", arm.basis);
  field.derived("concurrency", arm.best ? std::optional(arm.best->concurrency) : std::nullopt);
  field.derived("output_tokens_per_second_per_gpu", arm.best ? std::optional(arm.best->rate) : std::nullopt);
  field.derived("binding_limit", arm.binding_limit);
}

inline void fields(json::Fields& field, const ServingAnswer& answer) {
  const ServingArm* winner = answer.has_winner ? &answer.arms.front() : nullptr;
  field.derived("model", answer.model);
  field.derived("input", answer.input);
  field.derived("output", answer.output);
  field.derived("basis", answer.arms.front().basis);
  field.derived("winner", winner != nullptr ? std::optional(winner->arm) : std::nullopt);
  field.derived("concurrency", winner != nullptr ? std::optional(winner->best->concurrency) : std::nullopt);
  field.derived("binding_limit", winner != nullptr ? winner->binding_limit : std::nullopt);
  field.derived("gap", answer.gap);
  field.derived("sentence", answer.sentence);
  field.derived("arms", answer.arms);
}

}  // namespace rankbench
