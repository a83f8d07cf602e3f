#include <fmt/format.h>

#include <algorithm>
#include <sstream>

#include "core/text.hpp"
#include "results/analysis/decode_answer.hpp"
#include "results/analysis/run_summary.hpp"
#include "results/schema/codec.hpp"
#include "results/schema_fields.hpp"

namespace rankbench {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const DeviceInfo& device) {
  Json json = {{"kind", device.kind}, {"name", device.name}};
  if (device.is_gpu()) json.update({{"uuid", device.uuid}, {"index", device.index}});
  json.update(
      {{"processors", device.processors}, {"memory_bytes", device.memory_bytes}, {"cache_bytes", device.cache_bytes}});
  if (device.peak_bandwidth > 0) json["peak_bandwidth"] = device.peak_bandwidth;
  json["details"] = device.details;
  return json;
}

std::string to_json(const DecodeAnswer& answer) {
  Json gains = Json::array();
  for (const Gain& gain : answer.gains) {
    gains.push_back({{"cause", gain.cause == Gain::Cause::kPrecision ? "precision" : "gpus"},
                     {"from", gain.from},
                     {"to", gain.to},
                     {"speedup", gain.speedup},
                     {"basis", name_of(gain.basis)}});
  }
  Json json{{"model", answer.model}, {"batch", answer.batch}, {"context", answer.context}};
  if (answer.steps) json["steps"] = *answer.steps;
  for (const auto& [suffix, contest] : {std::pair{"", &answer.for_one_user}, {"_per_gpu", &answer.per_gpu}}) {
    json[std::string("basis") + suffix] = name_of(contest->basis);
    json[std::string("winner") + suffix] = or_null(contest->winner);
    json[std::string("gap") + suffix] = or_null(contest->gap);
  }
  json["break_even_seconds"] = or_null(answer.break_even_seconds);
  json["sentence"] = answer.sentence;
  json["gains"] = gains;
  return one_line(json);
}

template <class T>
void write_list(std::ostream& out, const char* key, const std::vector<T>& items, const char* separator) {
  out << ',' << separator << '"' << key << "\": [";
  for (size_t i = 0; i < items.size(); ++i) out << (i > 0 ? "," : "") << separator << to_json(items[i]);
  out << separator << ']';
}

void write_head(std::ostream& out, const Run& run, const char* separator) {
  out << R"("schema": ")" << kSchema << "\"," << separator << "\"run\": " << to_json(run.info);
  if (run.plan) out << ',' << separator << "\"plan\": " << to_json(*run.plan);
  if (run.verdict) out << ',' << separator << "\"verdict\": " << to_json(*run.verdict);
  if (run.earlier_verdict) out << ',' << separator << "\"earlier_verdict\": " << to_json(*run.earlier_verdict);
  write_list(out, "ranks", run.ranks, separator);
}

}  // namespace

std::string one_line(const Json& json) {
  std::string raw = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  if (std::ranges::all_of(raw, [](unsigned char letter) { return letter < 0x7F; })) return raw;
  std::string text;
  for (std::string_view rest = raw; !rest.empty();) {
    const Character character = first_character(rest);
    text += character.is_control ? fmt::format("\\u{:04x}", uint32_t{character.code}) : rest.substr(0, character.bytes);
    rest.remove_prefix(character.bytes);
  }
  return text;
}

std::string to_json(const RankInfo& rank) {
  Json json = {{"rank", rank.rank},
               {"host", rank.host},
               {"local_rank", rank.local_rank},
               {"device", json_of(rank.device)},
               {"libraries", rank.libraries},
               {"environment", rank.environment}};
  if (!rank.cpus.empty()) json["cpus"] = rank.cpus;
  if (!rank.gpu_cpus.empty()) json["gpu_cpus"] = rank.gpu_cpus;
  if (!rank.inventory.empty()) json["inventory"] = rank.inventory;
  if (!rank.counters.empty()) json["counters"] = rank.counters;
  return one_line(json);
}

std::string to_json(const RunInfo& info) {
  Json json = {{"status", info.complete ? "complete" : "incomplete"},
               {"outcome", name_of(info.outcome)},
               {"exit_code", static_cast<int>(info.outcome)},
               {"started", info.started},
               {"duration", info.duration},
               {"command", info.command},
               {"version", info.version},
               {"commit", info.commit},
               {"world_size", info.world_size},
               {"planned_cases", info.planned_cases},
               {"seed", info.seed},
               {"suspect_ranks", info.suspect_ranks},
               {"notices", info.notices}};
  if (!info.reason.empty()) json["reason"] = info.reason;
  if (!info.drill.empty()) json["drill"] = info.drill;
  return one_line(json);
}

void write_run(std::ostream& out, const Run& run) {
  out << "{\n";
  write_head(out, run, "\n");
  write_list(out, "results", run.results, "\n");
  write_list(out, "decode", answer_decode(run.results, ran_on_gpus(run)), "\n");
  out << "\n}\n";
}

std::string journal_start_line(const Run& run) {
  std::ostringstream line;
  line << '{';
  write_head(line, run, "");
  line << "}\n";
  return line.str();
}

std::string journal_record_line(const Record& record) { return to_json(record) + "\n"; }

std::string journal_end_line(const RunInfo& info, const std::optional<Verdict>& verdict) {
  return fmt::format("{{\"run\": {}{}}}\n", to_json(info), verdict ? ", \"verdict\": " + to_json(*verdict) : "");
}

}  // namespace rankbench
