// All of a run but its records and its verdict.
#include <fmt/format.h>

#include "core/errors.hpp"
#include "core/secrets.hpp"
#include "results/schema/codec.hpp"
#include "results/schema_fields.hpp"

namespace rankbench {
namespace {

using namespace json_fields;

std::map<std::string, double> read_counters(const Json& json) {
  std::map<std::string, double> counters;
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    if (!value.is_null()) counters[key] = within(key, [&number = value] { return number.get<double>(); });
  }
  return counters;
}

DeviceInfo read_device(const Json& json) {
  DeviceInfo device{.kind = required<std::string>(json, "kind"), .name = required<std::string>(json, "name")};
  optional(json, "uuid", device.uuid);
  optional(json, "index", device.index);
  optional(json, "processors", device.processors);
  optional(json, "memory_bytes", device.memory_bytes);
  optional(json, "cache_bytes", device.cache_bytes);
  optional(json, "peak_bandwidth", device.peak_bandwidth);
  optional(json, "details", device.details);
  return device;
}

RankInfo read_rank(const Json& json) {
  RankInfo rank{.rank = required<int>(json, "rank"), .host = required<std::string>(json, "host")};
  rank.device = required(json, "device", read_device);
  optional(json, "local_rank", rank.local_rank);
  optional(json, "libraries", rank.libraries);
  optional(json, "environment", rank.environment);
  rank.environment = without_secrets(std::move(rank.environment));
  optional(json, "cpus", rank.cpus);
  optional(json, "gpu_cpus", rank.gpu_cpus);
  optional(json, "inventory", rank.inventory);
  optional(json, "counters", rank.counters, read_counters);
  return rank;
}

bool read_complete(const Json& json) {
  const auto status = json.get<std::string>();
  if (status != "complete" && status != "incomplete") throw UsageError(fmt::format("unknown value '{:.40}'", status));
  return status == "complete";
}

}  // namespace

RunInfo read_run_info(const Json& json) {
  RunInfo info;
  info.complete = required(json, "status", read_complete);
  info.outcome = required(json, "outcome", read_outcome);
  info.world_size = required<int>(json, "world_size");
  optional(json, "started", info.started);
  optional(json, "duration", info.duration);
  optional(json, "command", info.command);
  optional(json, "version", info.version);
  optional(json, "commit", info.commit);
  optional(json, "planned_cases", info.planned_cases);
  optional(json, "seed", info.seed);
  optional(json, "suspect_ranks", info.suspect_ranks);
  optional(json, "reason", info.reason);
  optional(json, "drill", info.drill);
  optional(json, "notices", info.notices);
  return info;
}

Run read_run_head(const Json& json) {
  const Json* named = json.is_object() ? find(json, "schema") : nullptr;
  const std::string schema = named != nullptr && named->is_string() ? named->get<std::string>() : "";
  if (!schema.starts_with("rankbench/")) {
    throw UsageError(fmt::format(R"(this is not a rankbench run: it has no "schema": "{}")", kSchema));
  }
  if (schema != kSchema) {
    throw UsageError(fmt::format("its schema is {:.40} and this rankbench reads {}; use a newer one", schema, kSchema));
  }
  Run run{required(json, "run", read_run_info), required(json, "ranks", list_of(read_rank)), {}};
  optional(json, "plan", run.plan, read_requirements);
  optional(json, "verdict", run.verdict, read_verdict);
  optional(json, "earlier_verdict", run.earlier_verdict, read_verdict);
  return run;
}

RankInfo parse_rank(std::string_view json) { return read_rank(parse(json)); }

}  // namespace rankbench
