#include "results/analysis/run_summary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "core/text.hpp"
#include "core/units.hpp"
#include "results/schema/cases.hpp"

namespace rankbench {
namespace {

bool is_shared_setting(const std::string& name) {
  // These name a host or a rank's own file, and are meant to differ.
  constexpr std::array kOwn{"NCCL_HOSTID", "NCCL_DEBUG_FILE", "NCCL_TOPO_DUMP_FILE", "NCCL_GRAPH_DUMP_FILE"};
  return name.starts_with("NCCL_") && std::find(kOwn.begin(), kOwn.end(), name) == kOwn.end();
}

/// Where a rank lacks one of NCCL's settings that is a value too, unless its environment was not recorded.
std::map<std::string, std::map<std::string, std::vector<int>>> holders_of(const std::vector<RankInfo>& ranks) {
  std::set<std::string> settings;
  for (const RankInfo& rank : ranks) {
    for (const auto& [name, value] : rank.environment) {
      if (is_shared_setting(name)) settings.insert(name);
    }
  }
  std::map<std::string, std::map<std::string, std::vector<int>>> holders;
  for (const RankInfo& rank : ranks) {
    for (const Labels* labels : {&rank.libraries, &rank.inventory}) {
      for (const auto& [key, value] : *labels) holders[key][value].push_back(rank.rank);
    }
    if (rank.is_from_log() && rank.environment.empty()) continue;
    for (const std::string& name : settings)
      holders[name][rank.environment.contains(name) ? rank.environment.at(name) : "unset"].push_back(rank.rank);
  }
  holders.erase(kNvlinkDomain);  // It says where a GPU is, not what it is.
  return holders;
}

std::string describe_end(const Location& place, const std::vector<std::string>& more) {
  std::vector<std::string> notes;
  if (!place.slurm_name.empty()) notes.push_back("Slurm's " + place.slurm_name);
  if (place.gpu && !place.port.empty()) notes.push_back(fmt::format("for GPU {}", *place.gpu));
  if (place.gpu && !place.bus_id.empty()) notes.push_back("bus " + place.bus_id);
  if (!place.serial.empty()) notes.push_back("serial " + place.serial);
  notes.insert(notes.end(), more.begin(), more.end());
  const std::string part = name_within_host(place);
  return (part.empty() ? "" : part + " of ") + place.host + (notes.empty() ? "" : " (" + join(notes, ", ") + ")");
}

}  // namespace

std::vector<Difference> find_differences(const std::vector<RankInfo>& ranks) {
  std::vector<Difference> differences;
  for (const auto& [key, ranks_by_value] : holders_of(ranks)) {
    const auto usual = std::ranges::max_element(
        ranks_by_value, {}, [](const auto& entry) { return std::pair(entry.second.size(), -entry.second.front()); });
    for (const auto& [value, holders] : ranks_by_value) {
      if (value == usual->first) continue;
      differences.push_back({key, value, holders, usual->first, holders.size() == usual->second.size()});
    }
  }
  return differences;
}

std::string describe_hardware(const Run& run) {
  constexpr size_t kMostModels = 3;
  std::set<std::string> hosts;
  std::set<std::string> gpus;
  std::map<std::string, size_t> devices_by_model;
  for (const RankInfo& rank : run.ranks) {
    hosts.insert(rank.host);
    if (!rank.device.uuid.empty() && !gpus.insert(rank.device.uuid).second) continue;
    ++devices_by_model[rank.device.is_gpu() ? rank.device.name : fmt::format("CPU rank ({})", rank.device.name)];
  }
  std::vector<std::string> models;
  for (const auto& [model, count] : devices_by_model) {
    if (models.size() < kMostModels) models.push_back(fmt::format("{} x {}", count, model));
  }
  if (devices_by_model.size() > models.size()) models.emplace_back("others");
  return fmt::format("{} on {}, {}", counted(run.info.world_size, "rank"), counted(hosts.size(), "host"),
                     join(models, ", "));
}

std::string or_unknown(const std::string& text, const char* what) {
  return text.empty() ? fmt::format("{} unknown", what) : text;
}

std::string describe_origin(const Run& run) {
  return fmt::format("rankbench {} ({}), {}: {}", or_unknown(run.info.version, "version"),
                     or_unknown(run.info.commit, "commit"), or_unknown(run.info.started, "date"),
                     describe_hardware(run));
}

std::vector<std::string> describe_outcome(const Run& run, size_t cases, const RankIndex& ranks) {
  const RunInfo& info = run.info;
  std::map<Status, size_t> counts;
  for (const Record& record : run.results) ++counts[record.status];
  const std::vector<std::string> tally =
      each_of(counts, [](const auto& entry) { return fmt::format("{} {}", entry.second, name_of(entry.first)); });
  std::string text = fmt::format("{}: {}", upper_case(name_of(info.outcome)), counted(cases, "case"));
  if (!tally.empty()) text += fmt::format(", {} ({})", counted(run.results.size(), "result"), join(tally, ", "));
  if (info.duration > 0) text += " in " + format_seconds(info.duration);
  if (!info.complete) text += "; the run is incomplete: it stopped before its end";
  // A search plans only the least that it can take.
  if (!info.complete && std::cmp_greater_equal(info.planned_cases, std::max<size_t>(1, cases)))
    text += fmt::format(", with {} planned", info.planned_cases);
  std::vector<std::string> lines{text};
  if (!info.reason.empty()) lines.push_back("Stopped because " + info.reason);
  if (!info.suspect_ranks.empty()) lines.push_back("Suspect: " + ranks.locate(info.suspect_ranks));
  return lines;
}

std::set<Basis> bases_in(const Run& run) {
  std::set<Basis> bases;
  for (const Record& record : run.results) {
    if (record.status != Status::kSkipped) bases.insert(record.basis);
  }
  return bases;
}

Facts facts_of(const std::vector<RankInfo>& ranks) {
  Facts facts;
  for (const RankInfo& rank : ranks) {
    facts["device"][rank.device.name].push_back(rank.rank);
    if (rank.device.processors > 0) facts["processors"][std::to_string(rank.device.processors)].push_back(rank.rank);
    for (const Labels* labels : {&rank.device.details, &rank.libraries, &rank.inventory, &rank.environment}) {
      for (const auto& [key, value] : *labels) facts[key][value].push_back(rank.rank);
    }
  }
  // These say which GPU or host it was, not what kind; the inventory's model is the device's name.
  for (const char* key :
       {kBusId, kNearAdapters, kSerial, kGpuIndex, kSwitches, "SLURMD_NODENAME", "NCCL_HOSTID", "model"})
    facts.erase(key);
  return facts;
}

std::string format_value(double value, const std::string& unit) {
  if (unit.empty()) return fmt::format("{:g}", value);
  return unit == "s" && value > 0 ? format_seconds(value) : format_quantity(value, unit);
}

int gpu_index_of(const RankInfo& rank) {
  return static_cast<int>(parse_integer(value_of(rank.device.details, kGpuIndex)).value_or(rank.local_rank));
}

std::string name_within_host(const Location& place) {
  if (!place.port.empty()) return (place.port.find(':') != std::string::npos ? "port " : "adapter ") + place.port;
  if (place.gpu) return fmt::format("GPU {}", *place.gpu);
  return place.bus_id.empty() ? "" : "the device at " + place.bus_id;
}

std::string describe_part(const Finding& finding) {
  if (finding.kind == Culprit::kFleet) return fmt::format("the fleet ({})", list_some(finding.hosts));
  if (!finding.switch_name.empty())
    return fmt::format("switch {} (above {})", finding.switch_name, list_some(finding.hosts));
  if (finding.kind == Culprit::kLink) {
    const bool is_pair = finding.where.size() == 2;
    return "the link between " +
           (is_pair ? fmt::format("{} and {}", describe_end(finding.where[0], {}), describe_end(finding.where[1], {}))
                    : list_some(finding.hosts));
  }
  // A finding of an earlier version has no location.
  const Location place = finding.where.empty() ? Location{list_some(finding.hosts)} : finding.where.front();
  std::vector<std::string> more;
  if (finding.gpus.size() == 1 && place.serial.empty() && (place.gpu || finding.where.empty()))
    more.push_back(finding.gpus.front());
  if (finding.ranks.size() == 1 && (place.gpu || name_within_host(place).empty()))
    more.push_back(describe_ranks(finding.ranks));
  const std::string end = describe_end(place, more);
  if (finding.kind == Culprit::kNode && place.gpu && place.port.empty() && is_collective(finding.name))
    return "the rail of " + end;
  return name_within_host(place).empty() ? (finding.kind == Culprit::kGpu ? "a device of " : "node ") + end : end;
}

std::string describe_evidence(const Finding& finding) {
  if (finding.other_cases.empty()) return finding.detail;
  return fmt::format("{}; also in {}", finding.detail, list_some(finding.other_cases, 3));
}

std::string describe_finding(const Finding& finding, bool fails) {
  std::string text =
      fmt::format("{} {} {}", describe_part(finding), fails ? "fails on" : "has a warning on", finding.name);
  text.front() = upper_case(text.substr(0, 1)).front();
  if (finding.rule == "xid") return fmt::format("{}: {}.", text, describe_evidence(finding));
  if (finding.measured) text += " with " + format_value(*finding.measured, finding.unit);
  std::vector<std::string> figures;
  if (finding.fails_at) figures.push_back("the failure level is " + format_value(*finding.fails_at, finding.unit));
  if (finding.healthy) figures.push_back("healthy is " + format_value(*finding.healthy, finding.unit));
  if (figures.empty() && finding.expected)
    figures.push_back(format_value(*finding.expected, finding.unit) + " is expected");
  if (!figures.empty()) text += ", where " + join(figures, " and ");
  return fmt::format("{}: {}.", text, describe_evidence(finding));
}

std::string describe_briefly(const Finding& finding) {
  constexpr size_t kLongest = 160;
  const Location place = finding.where.empty() ? Location{} : finding.where.front();
  std::string text = name_within_host(place);
  if (place.gpu && place.port.empty() && !place.bus_id.empty()) text += fmt::format(" ({})", place.bus_id);
  text += (text.empty() ? "" : " ") + finding.name;
  const bool is_rate = finding.measured && finding.fails_at && !finding.unit.empty();
  text += is_rate ? fmt::format(" {}, failing at {}", format_value(*finding.measured, finding.unit),
                                format_value(*finding.fails_at, finding.unit))
                  : ": " + finding.detail;
  // scontrol takes a double quote for its own.
  std::ranges::replace(text, '"', '\'');
  return printable(text.size() > kLongest ? text.substr(0, kLongest) + "..." : text);
}

std::string verdict_headline(const Verdict& verdict) {
  std::string text =
      fmt::format("{}: {}, {}", upper_case(name_of(verdict.status)), counted(verdict.findings.size(), "finding"),
                  counted(verdict.warnings.size(), "warning"));
  if (!verdict.cleared.empty()) text += fmt::format(", {} cleared", verdict.cleared.size());
  if (!verdict.missing.empty()) text += fmt::format(", {} missing", verdict.missing.size());
  if (!verdict.not_covered.empty()) text += fmt::format(", {} not covered", verdict.not_covered.size());
  if (verdict.pairs_total > 0) {
    text += fmt::format("; {} of {} node pairs tested", verdict.pairs_tested, verdict.pairs_total);
  }
  return text;
}

}  // namespace rankbench
