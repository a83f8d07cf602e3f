#include <fmt/format.h>

#include "core/errors.hpp"
#include "results/schema.hpp"
#include "results/schema_fields.hpp"

namespace rankbench {
namespace {

using namespace json_fields;

double read_duration(const Json& json) {
  const auto seconds = json.get<double>();
  if (seconds <= 0) throw UsageError(fmt::format("{} is not a positive time", seconds));
  return seconds;
}

Summary read_summary(const Json& json) {
  return {required(json, "median", read_duration), required(json, "min", read_duration),
          required(json, "max", read_duration),    required(json, "mean", read_duration),
          required<double>(json, "stddev"),        required(json, "p90", read_duration),
          required(json, "p99", read_duration)};
}

Check read_check(const Json& json) {
  // JSON has no infinity: it was written as null.
  Check check{.method = required<std::string>(json, "method"), .relative_error = INFINITY};
  optional(json, "relative_error", check.relative_error);
  optional(json, "bound", check.bound);
  return check;
}

Params read_params(const Json& json) {
  Params params;
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    if (value.is_string()) params.values[key] = value.get<std::string>();
    if (value.is_boolean()) params.values[key] = value.get<bool>();
    if (!value.is_number()) continue;
    const auto number = value.get<double>();
    const bool whole = number == std::floor(number) && std::abs(number) < 0x1p63;
    params.values[key] = whole ? Param(value.get<int64_t>()) : Param(number);
  }
  return params;
}

std::map<std::string, double> read_metrics(const Json& json) {
  std::map<std::string, double> metrics;
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    if (!value.is_null()) metrics[key] = within(key, [&number = value] { return number.get<double>(); });
  }
  return metrics;
}

Record read_record(const Json& json) {
  static const auto kStatus = one_of<Status>({Status::kOk, Status::kSkipped, Status::kWrong, Status::kError});
  static const auto kBasis = one_of<Basis>({Basis::kMeasured, Basis::kShared, Basis::kProjected, Basis::kImported});
  Record record;
  record.name = required<std::string>(json, "case");
  record.suite = required<std::string>(json, "suite");
  record.provider = required<std::string>(json, "provider");
  record.ranks = required(json, "ranks", list_of(convert<int>));
  if (record.ranks.empty()) throw UsageError("'ranks' is empty");
  record.status = required(json, "status", kStatus);
  record.basis = required(json, "basis", kBasis);
  optional(json, "params", record.params, read_params);
  optional(json, "attempt", record.attempt);
  optional(json, "launches_per_sample", record.launches_per_sample);
  optional(json, "reason", record.reason);
  optional(json, "bytes", record.bytes);
  optional(json, "flops", record.flops);
  optional(json, "seconds", record.seconds, read_summary);
  optional(json, "samples", record.samples);
  optional(json, "check", record.check, read_check);
  optional(json, "metrics", record.metrics, read_metrics);
  return record;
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
  optional(json, "cpus", rank.cpus);
  optional(json, "gpu_cpus", rank.gpu_cpus);
  optional(json, "inventory", rank.inventory);
  optional(json, "counters", rank.counters, read_metrics);
  return rank;
}

bool read_complete(const Json& json) {
  const auto status = json.get<std::string>();
  if (status != "complete" && status != "incomplete") throw UsageError(fmt::format("unknown value '{:.40}'", status));
  return status == "complete";
}

RunInfo read_info(const Json& json) {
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

/// What run.json and a journal's first line share.
Run read_head(const Json& json) {
  const Json* named = json.is_object() ? find(json, "schema") : nullptr;
  const std::string schema = named != nullptr && named->is_string() ? named->get<std::string>() : "";
  if (!schema.starts_with("rankbench/")) {
    throw UsageError(fmt::format(R"(this is not a rankbench run: it has no "schema": "{}")", kSchema));
  }
  if (schema != kSchema) {
    throw UsageError(fmt::format("its schema is {:.40} and this rankbench reads {}; use a newer one", schema, kSchema));
  }
  Run run{required(json, "run", read_info), required(json, "ranks", list_of(read_rank)), {}};
  optional(json, "plan", run.plan, read_requirements);
  optional(json, "verdict", run.verdict, read_verdict);
  return run;
}

bool is_blank(std::string_view text) { return text.find_first_not_of(" \t\r\n") == std::string_view::npos; }

/// Whether a line is valid JSON as far as it goes, and unfinished: cut, and then saved again by an editor.
bool stops_short(std::string_view line) {
  line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
  try {
    return Json::parse(line).is_discarded();
  } catch (const Json::parse_error& error) {
    return error.byte > line.size();
  } catch (const Json::exception&) {
    return false;
  }
}

}  // namespace

Record parse_record(std::string_view json) { return read_record(parse(json)); }

RankInfo parse_rank(std::string_view json) { return read_rank(parse(json)); }

Run parse_run(std::string_view json) {
  // Records are taken out as they are parsed: as one tree, those of 4096 ranks would fill gigabytes. From the first
  // that is faulty they stay in, to be refused after the schema has been checked.
  std::vector<Record> records;
  bool in_results = false;
  bool faulty = false;
  const auto take_records = [&](int depth, Json::parse_event_t event, Json& value) {
    if (depth == 1 && event == Json::parse_event_t::key) in_results = value == "results";
    if (!in_results || faulty || depth != 2 || event == Json::parse_event_t::object_start) return true;
    try {
      records.push_back(read_record(value));
    } catch (const UsageError&) {
      faulty = true;
    }
    return faulty;
  };
  const Json document = within("not valid JSON, or cut short", [&] { return Json::parse(json, take_records); });
  Run run = read_head(document);
  required(document, "results", [&](const Json& rest) {
    if (!rest.is_array()) throw UsageError(fmt::format("expected an array, found {}", rest.type_name()));
    return rest.empty() ? Record()
                        : within(fmt::format("item {}", records.size() + 1), [&] { return read_record(rest[0]); });
  });
  run.results = std::move(records);
  return run;
}

Run parse_journal(std::string_view text) {
  std::optional<Run> run;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find('\n'));
    const bool has_line_end = line.size() < text.size();
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (is_blank(line)) continue;
    if (run && is_blank(text) && (has_line_end ? stops_short(line) : !Json::accept(line))) break;
    within(fmt::format("line {}", number), [&] {
      const Json json = parse(line);
      if (!run) {
        run = read_head(json);
      } else if (find(json, "run") != nullptr) {
        run->info = required(json, "run", read_info);
        optional(json, "verdict", run->verdict, read_verdict);
      } else {
        run->results.push_back(read_record(json));
      }
    });
  }
  if (!run) throw UsageError("it is empty");
  if (!run->info.complete) run->info.outcome = outcome_of(run->results, false);
  return std::move(*run);
}

}  // namespace rankbench
